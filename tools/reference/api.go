package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

type crd struct {
	Spec struct {
		Group, Scope string
		Names        struct{ Kind string }
		Versions     []struct {
			Name   string
			Schema struct {
				Root schema `yaml:"openAPIV3Schema"`
			}
		}
	}
}

type schema struct {
	Type, Format, Description string
	Properties                map[string]*schema
	Items                     *schema
	Values                    *schema `yaml:"additionalProperties"`
	Required, Enum            []string
	Quantity                  bool                       `yaml:"x-kubernetes-int-or-string"`
	Rules                     []struct{ Message string } `yaml:"x-kubernetes-validations"`
	Others                    map[string]any             `yaml:",inline"`
}

func api(p *page) error {
	p.printf("# API\n\nThe API server enforces the rules, so they hold while the binder is down. `kubectl explain` prints the same descriptions.\n")
	files, err := filepath.Glob("deploy/chart/crds/*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		var c crd
		text, err := os.ReadFile(file)
		if err := cmp.Or(err, yaml.Unmarshal(text, &c)); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, version := range c.Spec.Versions {
			root := version.Schema.Root
			scope := map[string]string{"Cluster": "cluster-wide", "Namespaced": "namespaced"}[c.Spec.Scope]
			p.printf("\n## %s\n\n`%s/%s`, %s. %s\n", c.Spec.Names.Kind, c.Spec.Group, version.Name, scope, prose(root.Description))
			for _, rule := range root.rules() {
				p.printf("\nRule: %s.\n", rule)
			}
			p.table("Field", "Type", "Meaning", "Rules")
			maps.DeleteFunc(root.Properties, func(name string, _ *schema) bool { return name != "spec" && name != "status" })
			fields(p, "", &root)
		}
	}
	return nil
}

func fields(p *page, prefix string, parent *schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		rules := field.rules()
		if slices.Contains(parent.Required, name) {
			rules = slices.Insert(rules, 0, "required")
		}
		p.row(code(prefix+name), field.typeName(), prose(field.Description), strings.Join(rules, "; "))
		switch {
		case name == "conditions", name == "tolerations":
			// Kubernetes' own manual describes their fields.
		case field.Items != nil:
			fields(p, prefix+name+"[].", field.Items)
		default:
			fields(p, prefix+name+".", field)
		}
	}
}

func (s *schema) typeName() string {
	switch {
	case s.Quantity:
		return "quantity"
	case s.Format == "date-time":
		return "time"
	case s.Items != nil:
		return "list of " + s.Items.typeName()
	case s.Values != nil:
		return "map of " + s.Values.typeName()
	default:
		return s.Type
	}
}

func (s *schema) rules() (rules []string) {
	if len(s.Enum) > 0 {
		rules = append(rules, "one of "+code(s.Enum...))
	}
	for _, bound := range [][2]string{
		{"default", "default `%s`"}, {"minimum", "at least %s"}, {"maximum", "at most %s"},
		{"maxItems", "at most %s entries"}, {"maxProperties", "at most %s keys"}, {"maxLength", "at most %s characters"},
	} {
		if value, ok := s.Others[bound[0]]; ok {
			text, _ := json.Marshal(value)
			rules = append(rules, fmt.Sprintf(bound[1], strings.Trim(string(text), `"`)))
		}
	}
	for _, rule := range s.Rules {
		if rule.Message != "" {
			rules = append(rules, prose(rule.Message))
		}
	}
	if element := cmp.Or(s.Items, s.Values); element != nil && len(element.rules()) > 0 {
		rules = append(rules, "for each: "+strings.Join(element.rules(), "; "))
	}
	return rules
}
