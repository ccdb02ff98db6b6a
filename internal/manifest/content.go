package manifest

import (
	"encoding/json"
	"fmt"
	"reflect"

	strictjson "sigs.k8s.io/json"

	"github.com/gpuberth/gpuberth/internal/quantity"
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

// CheckQuantities refuses a quantity that is out of range, taking the object to be of some type.
func (o Object) CheckQuantities(t reflect.Type) error {
	if err := quantity.Check(o.json, t); err != nil {
		return fmt.Errorf("%s: %w", o.Source, err)
	}
	return nil
}
