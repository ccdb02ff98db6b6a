//go:build image

// Package image builds the Dockerfile with buildah and runs what is in it.
package image

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/buildah"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/need"
)

func TestMain(m *testing.M) {
	need.Check("image", true, "buildah", "dpkg-query", "gcc")
	m.Run()
}

func TestImage(t *testing.T) {
	store := buildah.Store(cluster.Repository(".cache/image"))
	container := build(t, store)
	machine, err := host.Build(filepath.Join(t.TempDir(), "host"), host.EightH100)
	require.NoError(t, err)
	run := func(command ...string) (string, error) {
		return store.Run(append([]string{"run", "--volume", machine.Root + ":/host:ro", container, "--"}, command...)...)
	}

	t.Run("the agent reads a host", func(t *testing.T) {
		out, err := run("gpuberth-agent", "scan", "--host-root", "/host", "-o", "json")
		require.NoError(t, err)
		var status v1alpha1.GPUNodeStatus
		require.NoError(t, json.Unmarshal([]byte(out), &status))
		assert.Empty(t, machine.Faults(status.Units))
	})
	t.Run("the binder starts", func(t *testing.T) {
		out, err := run("gpuberth-binder", "--version")
		require.NoError(t, err)
		assert.Equal(t, "gpuberth-binder version v1.2.3", out)
	})
	t.Run("windows need no zoneinfo files", func(t *testing.T) {
		root, err := store.Run("mount", container)
		require.NoError(t, err)
		require.DirExists(t, filepath.Join(root, "usr"))
		require.NoDirExists(t, filepath.Join(root, "usr/share/zoneinfo"))
		goCommand(t, "test", "-vet", "off", "-c", "-o", filepath.Join(root, "daily.test"), "./model/internal/daily")
		out, err := run("/daily.test", "-test.v")
		require.NoError(t, err)
		assert.Contains(t, out, "--- PASS: TestTheDaysWhenTheClocksChange")
	})
	t.Run("the user is not root", func(t *testing.T) {
		user, err := store.Run("inspect", "--format", "{{.OCIv1.Config.User}}", container)
		require.NoError(t, err)
		assert.Equal(t, "65532:65532", user)
	})
}

// build returns a container of the image. The build shares this machine's Go
// caches, under the same paths and with the same gcc, so it compiles only this module.
func build(t *testing.T, store buildah.Store) string {
	goRoot, buildCache, moduleCache := goCommand(t, "env", "GOROOT"), goCommand(t, "env", "GOCACHE"), goCommand(t, "env", "GOMODCACHE")
	goCommand(t, "mod", "download")

	builder, err := store.Base(buildah.Base{
		Name:     "golang",
		Packages: []string{"dash", "gcc", "libc6-dev"},
		Trees:    []string{goRoot},
		Config: []string{
			"--env", "PATH=" + goRoot + "/bin:/usr/bin",
			"--env", "GOCACHE=" + buildCache, "--env", "GOMODCACHE=" + moduleCache, "--env", "GOPROXY=off",
		},
	})
	require.NoError(t, err)
	runtime, err := store.Base(buildah.Runtime)
	require.NoError(t, err)

	const image = "localhost/gpuberth:test"
	require.NoError(t, store.Build(cluster.Repository(), image,
		"--build-arg", "BUILD_IMAGE="+builder, "--build-arg", "RUNTIME_IMAGE="+runtime, "--build-arg", "VERSION=1.2.3",
		"--volume", buildCache+":"+buildCache, "--volume", moduleCache+":"+moduleCache))
	container, err := store.Run("from", "--pull-never", image)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := store.Run("rmi", "--force", image)
		assert.NoError(t, err)
	})
	return container
}

func goCommand(t *testing.T, args ...string) string {
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = cluster.Repository(), os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}
