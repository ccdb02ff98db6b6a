package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/gpuberth/gpuberth/internal/manifest"
)

// overDump returns what kubectl apply would make of a hand-written object and
// the dumped one of its name. Any other object is returned as it is.
func (r *reader) overDump(ctx context.Context, k kind, written manifest.Object) (manifest.Object, error) {
	if written.Dumped {
		return written, nil
	}
	content, err := written.Content()
	if err != nil {
		return written, err
	}
	head := unstructured.Unstructured{Object: content}
	id := identity{k.Kind, key{Name: head.GetName()}}
	if k.namespaced {
		id.Namespace = cmp.Or(head.GetNamespace(), r.namespace)
	}
	dump := r.read[id]
	if !dump.Dumped {
		return written, nil
	}
	// The merge would hide a repeated key, or a misspelt one in metadata.
	if err := written.Decode(k.new()); err != nil {
		return written, err
	}
	current, err := dump.Content()
	if err != nil {
		return written, err
	}
	if content, err = apply(content, current, dump.obj.GetAnnotations()[corev1.LastAppliedConfigAnnotation]); err != nil {
		return written, fmt.Errorf("%s: applying it over %s: %w", written.Source, dump.Source, err)
	}
	merged, err := written.WithContent(content)
	if err != nil || !isOurs(merged) {
		return merged, err
	}
	return merged, r.checkUpdate(ctx, merged, dump.Object)
}

func (r *reader) checkUpdate(ctx context.Context, merged, dump manifest.Object) error {
	after, err := r.withDefaults(ctx, merged)
	if err != nil {
		return err
	}
	before, err := r.withDefaults(ctx, dump)
	if err != nil {
		return err
	}
	if err := r.schemas[merged.Kind].CheckUpdate(ctx, after, before); err != nil {
		return fmt.Errorf("%s cannot be applied over %s: %w", merged.Source, dump.Source, err)
	}
	return nil
}

// apply merges three ways. Replacing would lose what controllers have set, such
// as a claim's volume or a node's labels.
func apply(written, current map[string]any, lastApplied string) (merged map[string]any, err error) {
	var last map[string]any
	if err := utiljson.Unmarshal([]byte(cmp.Or(lastApplied, "{}")), &last); err != nil {
		return nil, fmt.Errorf("reading its annotation %s: %w", corev1.LastAppliedConfigAnnotation, err)
	}
	var texts [3][]byte
	for i, content := range []map[string]any{appliable(last), appliable(written), current} {
		if texts[i], err = json.Marshal(content); err != nil {
			return nil, err
		}
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(texts[0], texts[1], texts[2])
	if err != nil {
		return nil, err
	}
	text, err := jsonpatch.MergePatch(texts[2], patch)
	if err != nil {
		return nil, err
	}
	err = utiljson.Unmarshal(text, &merged)
	return merged, err
}

// appliable leaves out the status, and of the metadata all but labels and annotations.
// Those two are always there, or leaving one out would remove others' keys too.
func appliable(content map[string]any) map[string]any {
	meta := map[string]any{}
	for _, name := range []string{"labels", "annotations"} {
		meta[name] = map[string]any{}
		if given, _, _ := unstructured.NestedFieldNoCopy(content, "metadata", name); given != nil {
			meta[name] = given
		}
	}
	kept := map[string]any{"metadata": meta}
	for name, value := range content {
		if name != "metadata" && name != "status" {
			kept[name] = value
		}
	}
	return kept
}
