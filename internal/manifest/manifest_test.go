package manifest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

const (
	head  = "apiVersion: gpuberth.io/v1alpha1\nkind: GPUClass\n"
	a     = head + "metadata: {name: a}\nspec: {mode: VGPU}\n"
	b     = head + "metadata: {name: b}\nspec: {mode: VGPU}\n"
	jsonA = `{"apiVersion": "gpuberth.io/v1alpha1", "kind": "GPUClass", "metadata": {"name": "a"}, "spec": {"mode": "VGPU"}}`
	jsonB = `{"apiVersion": "gpuberth.io/v1alpha1", "kind": "GPUClass", "metadata": {"name": "b"}, "spec": {"mode": "VGPU"}}`
)

// classes returns the names of the classes in a text.
func classes(text string) (names []string, err error) {
	objects, err := ReadFile("-", strings.NewReader(text))
	for _, object := range objects {
		var class v1alpha1.GPUClass
		if object.Kind != "GPUClass" {
			continue
		} else if err := object.Decode(&class); err != nil {
			return nil, err
		}
		names = append(names, class.Name)
	}
	return names, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	plain := a + "---\n" + b
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"documents":         plain,
		"CRLF":              strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(plain, "\n", "\r"),
		"a byte-order mark": "\ufeff" + plain,
		"UTF-16":            utf16,
		"no final newline":  strings.TrimSpace(plain),
		"empty documents":   "---\n# nothing\n---\n" + a + "--- # next\n\n---\n" + b + "---\n",
		"other kinds":       a + "---\napiVersion: v1\nkind: Namespace\nodd: 1\n---\napiVersion: example.com/v1\nkind: AllowList\n---\n" + b,
		"JSON values":       "\ufeff" + jsonA + "\n" + jsonB,
		"JSON documents":    jsonA + "\n---\n" + jsonB,
		"a List":            `{"apiVersion": "v1", "kind": "List", "items": [` + jsonA + "," + jsonB + "]}",
		"a typed list":      "apiVersion: gpuberth.io/v1alpha1\nkind: GPUClassList\nitems:\n- metadata: {name: a}\n- metadata: {name: b}\n",
		"a merge key":       "apiVersion: v1\nkind: List\nitems:\n- &a " + jsonA + "\n- <<: *a\n  metadata: {name: b}\n",
	} {
		names, err := classes(text)
		require.NoError(t, err, name)
		assert.Equal(t, []string{"a", "b"}, names, name)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		a + "---\n" + head + "metadata: {name: b}\nspec: {match: {pciIds: []}}": `standard input: document 2 (GPUClass b): unknown field "spec.match.pciIds"`,
		head + "spec: {match: {pciIDs: 10de}}":                                  "spec.match.pciIDs",
		a + b:                                                                   `key "apiVersion" already set`,
		strings.Replace(a, "GPUClass", "GpuClass", 1):                           `has no kind "GpuClass"; it has GPUBudget, GPUClass`,
		strings.Replace(a, "v1alpha1", "v1", 1):                                 "a GPUClass needs gpuberth.io/v1alpha1",
		strings.Replace(a, "gpuberth", "gpubirth", 1):                           "a GPUClass needs gpuberth.io/v1alpha1",
		"apiVersion: v1\nKind: Pod":                                             "document 1: kind is missing",
		"kind: Pod":                                                             "apiVersion is missing",
		"some notes":                                                            "is not a Kubernetes object",
		"apiVersion: v1\nkind: List\nitems: [{}]":                               "document 1, item 1: kind is missing",
		"apiVersion: v1\nkind: List\nitem: []":                                  "needs a list named items",
		a + "---\nspec:\n\tmode: VGPU":                                          "document 2: yaml: line 7",
		a + "...\n" + b:                                                         "document 2: yaml: line",
		jsonA + "\n" + jsonB[:20]:                                               "yaml: line",
	} {
		_, err := classes(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestOtherKindsMayHaveUnknownFields(t *testing.T) {
	objects, err := ReadFile("-", strings.NewReader("apiVersion: v1\nkind: Node\nmetadata: {name: n1, labels: {since: 2026-01-02, 8: gpus}}\nspec: {fromTheFuture: 1}"))
	require.NoError(t, err)
	var node corev1.Node
	require.NoError(t, objects[0].Decode(&node))
	assert.Equal(t, map[string]string{"since": "2026-01-02", "8": "gpus"}, node.Labels)
}

func TestAFilePastTheLimitIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big.yaml")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, maxSize+1))
	_, err := ReadFile(path, nil)
	assert.ErrorContains(t, err, "big.yaml is larger than 512 MiB")
}
