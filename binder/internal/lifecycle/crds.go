package lifecycle

import (
	"context"
	"fmt"
	"io/fs"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/deploy"
)

// Helm 4 applies crds/ at every install, and would meet a conflict in fields that another manager has.
const crdOwner = client.FieldOwner("helm")

func (in *Installation) updateCRDs(ctx context.Context) error {
	files, err := fs.Glob(deploy.CRDs, "chart/crds/*.yaml")
	if err != nil {
		return err
	}
	for _, file := range files {
		text, err := deploy.CRDs.ReadFile(file)
		if err != nil {
			return err
		}
		crd := &unstructured.Unstructured{}
		if err := yaml.Unmarshal(text, crd); err != nil {
			return finalError{fmt.Errorf("reading the built-in %s: %w", file, err)}
		}
		if err := in.updateCRD(ctx, crd); err != nil {
			return fmt.Errorf("updating the CRD %s: %w", crd.GetName(), err)
		}
	}
	return nil
}

// updateCRD never takes a field away, since the API server would then prune it from
// the stored objects. The API only grows, so a CRD with more fields is a later version's.
func (in *Installation) updateCRD(ctx context.Context, crd *unstructured.Unstructured) error {
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(crd.GroupVersionKind())
	if err := in.client.Get(ctx, client.ObjectKeyFromObject(crd), stored); client.IgnoreNotFound(err) != nil {
		return err
	}
	has, needs := fieldsOf(stored), fieldsOf(crd)
	extra, missing := sets.List(has.Difference(needs)), sets.List(needs.Difference(has))
	switch {
	case len(extra) == 0:
		crd.SetResourceVersion(stored.GetResourceVersion())
		return in.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(crd), crdOwner, client.ForceOwnership)
	case len(missing) == 0:
		log.FromContext(ctx).Info("Keeping a later version's CRD", "crd", crd.GetName(), "extraFields", extra)
		return nil
	default:
		return finalError{fmt.Errorf("it lacks %v, and replacing it would drop %v from the stored objects; "+
			"if that is no loss, run kubectl apply --server-side --force-conflicts on the chart's crds directory", missing, extra)}
	}
}

// fieldsOf returns the path of every field of a CRD, and every value of an enumeration.
func fieldsOf(crd *unstructured.Unstructured) sets.Set[string] {
	fields := sets.New[string]()
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, item := range versions {
		version, _ := item.(map[string]any)
		schema, _, _ := unstructured.NestedFieldNoCopy(version, "schema", "openAPIV3Schema")
		addFields(fields, fmt.Sprint(version["name"]), schema)
	}
	return fields
}

func addFields(fields sets.Set[string], path string, node any) {
	schema, ok := node.(map[string]any)
	if !ok {
		return
	}
	fields.Insert(path)
	values, _ := schema["enum"].([]any)
	for _, value := range values {
		fields.Insert(fmt.Sprintf("%s=%v", path, value))
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		addFields(fields, path+"."+name, property)
	}
	addFields(fields, path+"[]", schema["items"])
	addFields(fields, path+".*", schema["additionalProperties"])
}
