// Package docs holds the manual, the examples, the dashboard and the alerts to the real programs.
package docs

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestMain(m *testing.M) {
	rig.Main(m, rig.Options{})
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(cluster.Repository(path))
	require.NoError(t, err)
	return string(text)
}

// files returns the paths below dir, from the repository's root, that have an extension.
func files(t *testing.T, dir, extension string) (paths []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(os.DirFS(cluster.Repository()), dir, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == extension {
			paths = append(paths, path)
		}
		return err
	}))
	require.NotEmpty(t, paths)
	return paths
}

func pages(t *testing.T) []string { return append(files(t, "docs", ".md"), "README.md") }

// block is a fenced block of code.
type block struct {
	line           int
	language, text string
}

// split parts a page's prose from its blocks.
func split(page string) (prose string, blocks []block) {
	var open *block
	var indent string
	for i, line := range slices.Collect(strings.Lines(page)) {
		before, language, fence := strings.Cut(line, "```")
		fence = fence && strings.TrimSpace(before) == ""
		switch {
		case fence && open == nil:
			open, indent = &block{line: i + 1, language: strings.TrimSpace(language)}, before
		case fence:
			blocks, open = append(blocks, *open), nil
		case open != nil:
			open.text += strings.TrimPrefix(line, indent)
		default:
			prose += line
		}
	}
	return prose, blocks
}

// run runs a tool of .cache/bin in the repository's root, and returns its standard output.
func run(t *testing.T, tool string, args ...string) string {
	t.Helper()
	path, err := cluster.Tool(t.Context(), tool)
	require.NoError(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Dir, cmd.Stderr = cluster.Repository(), &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, output, &stderr)
	return string(output)
}
