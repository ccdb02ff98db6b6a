package manifest

import (
	"fmt"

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
