//go:build upgrade

// Package upgrade shows that the working tree takes over what the last release has stored and is running.
package upgrade

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// release is the commit to upgrade from.
const release = "79d8510"

func TestMain(m *testing.M) {
	rig.Main(m, rig.Options{Release: release, Binders: 2, BinderFlags: []string{"--earmark-after=1s"}})
}

// assertKeeps checks that every value of one JSON document is in another, at the same path. The other may have more.
func assertKeeps(t *testing.T, before, after []byte, what string) {
	t.Helper()
	kept := values(t, after)
	for path, value := range values(t, before) {
		assert.Equal(t, value, kept[path], "%s of %s", path, what)
	}
}

// values returns a JSON document's strings, numbers and booleans, by path.
func values(t *testing.T, text []byte) map[string]any {
	t.Helper()
	found := map[string]any{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				walk(path+"."+key, field)
			}
		case []any:
			for i, item := range value {
				walk(fmt.Sprintf("%s[%d]", path, i), item)
			}
		case nil:
		default:
			found[path] = value
		}
	}
	var document any
	require.NoError(t, json.Unmarshal(text, &document))
	walk("", document)
	require.NotEmpty(t, found)
	return found
}
