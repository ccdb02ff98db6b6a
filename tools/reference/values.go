package main

import (
	"cmp"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

func values(p *page) error {
	var document yaml.Node
	text, err := os.ReadFile("deploy/chart/values.yaml")
	if err := cmp.Or(err, yaml.Unmarshal(text, &document)); err != nil {
		return err
	}
	p.printf("# Chart values\n\nThese are the keys of [values.yaml](../../deploy/chart/values.yaml). [Installing](../install.md) says when to set them.\n")
	p.table("Value", "Default", "Meaning")
	return keys(p, "", document.Content[0])
}

var commentMark = regexp.MustCompile(`(?m)^#`)

// keys writes a row for each value, and for each block that has a comment.
func keys(p *page, prefix string, mapping *yaml.Node) error {
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		meaning := prose(commentMark.ReplaceAllString(key.HeadComment, ""))
		if value.Kind == yaml.MappingNode && value.Style != yaml.FlowStyle {
			if meaning != "" {
				p.row(code(prefix+key.Value), "", meaning)
			}
			if err := keys(p, prefix+key.Value+".", value); err != nil {
				return err
			}
			continue
		}
		if value.Kind == yaml.SequenceNode {
			value.Style = yaml.FlowStyle
		}
		text, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		p.row(code(prefix+key.Value), code(strings.TrimSpace(string(text))), meaning)
	}
	return nil
}
