//go:build dist

// Package dist makes a release in a fresh clone, deletes the clone, and uses what it made as a user would.
package dist

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/need"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

func TestMain(m *testing.M) {
	need.Check("dist", true, "buildah", "git", "aarch64-linux-gnu-gcc", "qemu-aarch64")
	log.SetLogger(logr.Discard())
	m.Run()
}

// user has a directory outside the repository, and an API server with KubeVirt's kinds.
type user struct {
	home, kubeconfig string
}

func newUser(t *testing.T) user {
	home := t.TempDir()
	u := user{home, filepath.Join(home, "kubeconfig")}
	plane, err := cluster.Start(t.Context(), u.path("cluster"), cluster.Options{})
	require.NoError(t, err)
	t.Cleanup(plane.Stop)
	require.NoError(t, cluster.WriteKubeconfig(u.kubeconfig, plane.Admin))
	require.NoError(t, virt.Install(t.Context(), plane.Admin))
	return u
}

func (u user) path(elements ...string) string {
	return filepath.Join(u.home, filepath.Join(elements...))
}

// try runs a command in a directory of the user's.
func (u user) try(t *testing.T, dir string, command ...string) (stdout, stderr string, err error) {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = u.path(dir), &out, &errs
	cmd.Env = append(os.Environ(), "KUBECONFIG="+u.kubeconfig, "KUBECACHEDIR="+u.path("kubecache"), "GOBIN="+u.path("gobin"), "MAKEFLAGS=")
	err = cmd.Run()
	return out.String(), errs.String(), err
}

func (u user) run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	stdout, stderr, err := u.try(t, dir, command...)
	require.NoError(t, err, "%s\n%s%s", command, stdout, stderr)
	return stdout
}

func (u user) read(t *testing.T, path string) string {
	text, err := os.ReadFile(u.path(path))
	require.NoError(t, err)
	return string(text)
}

func tool(t *testing.T, name string) string {
	path, err := cluster.Tool(t.Context(), name)
	require.NoError(t, err)
	return path
}

// clone commits the working tree, less what git ignores, to a new repository with a tag, and clones that.
func (u user) clone(t *testing.T, dir, tag string) {
	git := func(args ...string) {
		u.run(t, "", append([]string{"git", "--git-dir", u.path("origin.git"), "--work-tree", cluster.Repository(),
			"-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgSign=false", "-c", "tag.gpgSign=false"}, args...)...)
	}
	u.run(t, "", "git", "init", "--bare", "origin.git")
	git("add", "--all")
	git("commit", "--message", "The working tree")
	git("tag", tag)
	u.run(t, "", "git", "clone", "file://"+u.path("origin.git"), dir)
}
