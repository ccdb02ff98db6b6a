package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"
)

// Content returns the object's fields as they were written, for checking against a schema.
func (o Object) Content() (map[string]any, error) {
	var content map[string]any
	if err := strictjson.UnmarshalCaseSensitivePreserveInts(o.json, &content); err != nil {
		return nil, fmt.Errorf("%s: %w", o.Source, err)
	}
	content["apiVersion"], content["kind"] = o.APIVersion, o.Kind
	return content, nil
}

// WithContent returns the object as if it had been written with other fields.
func (o Object) WithContent(content map[string]any) (Object, error) {
	var err error
	if o.json, err = json.Marshal(content); err != nil {
		return o, fmt.Errorf("%s: %w", o.Source, err)
	}
	return o, nil
}

var (
	exponent = regexp.MustCompile(`[0-9.][eE][-+]?0*[1-9][0-9]{3,}\s*["},\]]`)
	vast     = regexp.MustCompile(`^\s*[-+]?[0-9.]+[eE][-+]?0*[1-9][0-9]{3,}\s*$`)
	// A hash in a label or a name may look the same, so only these fields are read.
	amountField = regexp.MustCompile(`\.(allocatable|allocatedResources|capacity|hard|limits|overhead|requests|used)\.|\.(guest|maxGuest|memory|sizeLimit)$`)
)

// CheckExponents refuses a quantity such as 1e999999999, which takes hours to parse or compare.
func (o Object) CheckExponents() error {
	if !exponent.Match(o.json) {
		return nil
	}
	content, err := o.Content()
	if err != nil {
		return err
	}
	if path := findVast(content, ""); path != "" {
		return fmt.Errorf("%s: %s is out of range: its exponent has more than three digits", o.Source, strings.TrimPrefix(path, "."))
	}
	return nil
}

func findVast(value any, path string) string {
	switch value := value.(type) {
	case string:
		if vast.MatchString(value) && amountField.MatchString(path) {
			return path
		}
	case []any:
		for i, item := range value {
			if found := findVast(item, fmt.Sprintf("%s[%d]", path, i)); found != "" {
				return found
			}
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if found := findVast(value[name], path+"."+name); found != "" {
				return found
			}
		}
	}
	return ""
}
