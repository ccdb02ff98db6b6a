package state

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each file of testdata was saved by the release of its name, with every field set.
func TestAReleasesStateIsReadWhole(t *testing.T) {
	released, err := os.ReadFile("testdata/79d8510.json")
	require.NoError(t, err)
	dir := t.TempDir()
	path := filepath.Join(dir, "state.json")
	require.NoError(t, os.WriteFile(path, released, 0o600))

	f := Load(dir, "first", slog.New(slog.DiscardHandler))
	require.NoError(t, os.Remove(path))
	f.saved = nil
	require.NoError(t, f.Save())
	saved, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.JSONEq(t, string(released), string(saved))
}
