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

func TestWhatAliasesAndListsAddIsLimited(t *testing.T) {
	const notes = "apiVersion: v1\nkind: Notes\n"
	repeated := func(value string, times int) string {
		return notes + "a: &x " + value + "\nb: [" + strings.Repeat("*x,", times) + "]\n"
	}
	long, values := strings.Repeat("QUJD", 1<<17), "["+strings.Repeat("1,", 80)+"]"
	for name, c := range map[string]struct{ text, want string }{
		"a long text":               {repeated(long, 150_000), "document 1: line 4: with *x, the file's aliases add more than 8 MiB to it"},
		"a text that grows as JSON": {repeated(strings.Repeat("<", 1<<15), 100), "with *x"},
		"repeated keys":             {notes + strings.Repeat("a: 1\n", 1000), "and 994 more"},
		"a binary value":            {repeated("!!binary "+long, 150_000), "document 1: line 4: with *x"},
		"many documents":            {strings.Repeat(repeated(long[:1<<14], 400)+"---\n", 50), "document 2: line 9: with *x"},
		"many values":               {strings.Repeat(repeated(values, 80)+"---\n", 2000), "document 69: line 344: with *x"},
		"aliases of aliases":        {notes + "a: &a " + long + "\nb: &b [*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b]\nd: [*c,*c,*c,*c]", "line 5: with *b"},
		"an alias in itself":        {notes + "a: &a [*a]", "anchor 'a' value contains itself"},
		"Lists in Lists":            {strings.Repeat(`{"apiVersion":"v1","kind":"List","items":[`, 2000) + strings.Repeat("]}", 2000), "Lists are nested more than 8 deep"},
	} {
		_, err := classes(c.text)
		require.ErrorContains(t, err, c.want, name)
	}
	_, err := classes(repeated(long, 15))
	require.NoError(t, err)
}

func TestAWholeNumberMayHaveAFraction(t *testing.T) {
	for _, text := range []string{
		"apiVersion: gpuberth.io/v1alpha1\nkind: GPUDevice\nmetadata: {name: '\"2.0'}\nspec: {count: 2.0}",
		`{"apiVersion": "gpuberth.io/v1alpha1", "kind": "GPUDevice", "metadata": {"name": "\"2.0"}, "spec": {"count": 2.0}}`,
		`{"apiVersion": "gpuberth.io/v1alpha1", "kind": "GPUDevice", "metadata": {"name": "\"2.0"}, "spec": {"count": 20E-1}}`,
	} {
		objects, err := ReadFile("-", strings.NewReader(text))
		require.NoError(t, err)
		var device v1alpha1.GPUDevice
		require.NoError(t, objects[0].Decode(&device))
		assert.Equal(t, `"2.0`, device.Name)
		assert.Equal(t, int32(2), *device.Spec.Count)
	}
}
