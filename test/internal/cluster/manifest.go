package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Decode returns the objects of a YAML file with any number of documents.
func Decode(manifest []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		switch err := decoder.Decode(object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, fmt.Errorf("decoding a manifest: %w", err)
		case len(object.Object) > 0:
			objects = append(objects, object)
		}
	}
}

// Create creates, in order, those of the objects that do not exist, refusing
// unknown fields. It returns when the kinds of any CRDs among them are served.
func Create(ctx context.Context, c client.Client, objects ...*unstructured.Unstructured) error {
	var kinds []schema.GroupKind
	for _, object := range objects {
		if err := client.IgnoreAlreadyExists(c.Create(ctx, object, client.FieldValidation("Strict"))); err != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		if object.GetKind() == "CustomResourceDefinition" {
			group, _, _ := unstructured.NestedString(object.Object, "spec", "group")
			kind, _, _ := unstructured.NestedString(object.Object, "spec", "names", "kind")
			kinds = append(kinds, schema.GroupKind{Group: group, Kind: kind})
		}
	}
	return Await(ctx, "the CRDs to be served", func(context.Context) error {
		for _, kind := range kinds {
			if _, err := c.RESTMapper().RESTMapping(kind); err != nil {
				return err
			}
		}
		return nil
	})
}
