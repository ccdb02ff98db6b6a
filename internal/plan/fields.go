package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/gpuberth/gpuberth/internal/manifest"
)

// dropUnknown prunes a foreign object as the API server would. A strict decoder is not
// enough: a VMI's spec decodes itself, in any letter case and ignoring what it does not know.
func (r *reader) dropUnknown(k kind, object manifest.Object) (manifest.Object, error) {
	if isOurs(object) || object.Dumped && k.Kind != vmKind && k.Kind != vmiKind {
		return object, nil
	}
	content, err := object.Content()
	if err != nil {
		return object, err
	}
	unknown := r.fields.prune(content, k.goType, "")
	if len(unknown) == 0 {
		return object, nil
	}
	// A dump may come from a newer version.
	if !object.Dumped {
		slices.Sort(unknown)
		r.in.note("%s: these fields are unknown, and are ignored: %s", object.Source, abridge(unknown))
	}
	return object.WithContent(content)
}

// fieldIndex holds the fields of struct types, by their names in JSON.
type fieldIndex map[reflect.Type]map[string]reflect.Type

func (x fieldIndex) of(t reflect.Type) map[string]reflect.Type {
	if x[t] != nil {
		return x[t]
	}
	fields := map[string]reflect.Type{}
	for i := range t.NumField() {
		f := t.Field(i)
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous && pointee(f.Type).Kind() == reflect.Struct:
			maps.Copy(fields, x.of(pointee(f.Type)))
		case name != "" && name != "-":
			fields[name] = f.Type
		}
	}
	x[t] = fields
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// prune removes the fields that a type lacks, and returns their paths. A value of the wrong type is left to the decoder.
func (x fieldIndex) prune(value any, t reflect.Type, path string) (unknown []string) {
	items, _ := value.([]any)
	members, _ := value.(map[string]any)
	switch t = pointee(t); t.Kind() {
	case reflect.Slice:
		for i, item := range items {
			unknown = append(unknown, x.prune(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i))...)
		}
	case reflect.Map:
		for name, member := range members {
			unknown = append(unknown, x.prune(member, t.Elem(), path+"."+name)...)
		}
	case reflect.Struct:
		fields := x.of(t)
		if len(fields) == 0 && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
			return nil // Its content is its own affair, as that of managedFields is.
		}
		for name, member := range members {
			if fields[name] == nil {
				delete(members, name)
				unknown = append(unknown, strings.TrimPrefix(path+"."+name, "."))
			} else {
				unknown = append(unknown, x.prune(member, fields[name], path+"."+name)...)
			}
		}
	default:
	}
	return unknown
}
