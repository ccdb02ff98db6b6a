//go:build dist

package dist

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/buildah"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

const (
	// The two differ, to show where each program has its version from.
	tag     = "v1.2.3"
	version = "1.2.4-rc.1"

	repository = "registry.example:5000/team/gpuberth"
	image      = repository + ":" + version
	archive    = "gpuberth_" + version + "_linux_amd64.tar.gz"
	armArchive = "gpuberth_" + version + "_linux_arm64.tar.gz"
	chart      = "gpuberth-" + version + ".tgz"
	imageFile  = "gpuberth-image-" + version + "-amd64.tar"
	armImage   = "gpuberth-image-" + version + "-arm64.tar"
)

func TestARelease(t *testing.T) {
	u := newUser(t)
	u.clone(t, "clone", tag)
	u.run(t, "clone", "go", "install", "-buildvcs=true", "./cmd/...")

	// Only the platforms that have the agent: each one compiles every dependency again.
	makeDist := []string{"make", "dist", "BIN=" + filepath.Dir(tool(t, "helm")), "--assume-old", tool(t, "helm"), "PLATFORMS=linux/amd64 linux/arm64"}
	for setting, want := range map[string]string{
		"VERSION=1.2": "must be like 1.2.3", "VERSION=1.2.3+a": "must be like 1.2.3", "IMAGE=gpuberth:1": "without a tag",
		"PLATFORMS=linux/amd64,darwin/arm64": "with spaces between", "RELEASE_URL=here": "must be an http",
	} {
		_, stderr, err := u.try(t, "clone", append(makeDist, setting)...)
		require.Error(t, err, setting)
		assert.Contains(t, stderr, want)
	}
	assert.NotContains(t, u.run(t, "clone", append(makeDist, "VERSION=v"+version, "IMAGE="+repository)...), "Skipped")
	assert.Empty(t, u.run(t, "clone", "git", "status", "--porcelain"))
	require.NoError(t, os.Rename(u.path("clone", "dist"), u.path("dist")))
	require.NoError(t, os.Rename(u.path("clone", "deploy", "examples"), u.path("examples")))
	require.NoError(t, os.RemoveAll(u.path("clone")))
	machine, err := host.Build(u.path("host"), host.EightH100)
	require.NoError(t, err)

	t.Run("the checksums cover every file", func(t *testing.T) {
		assert.ElementsMatch(t, []string{archive, armArchive, chart, imageFile, armImage, "gpuberth.yaml", "install.yaml"},
			strings.Fields(strings.ReplaceAll(u.run(t, "dist", "sha256sum", "--check", "checksums.txt"), ": OK", "")))
	})
	t.Run("the chart and install.yaml name the image", func(t *testing.T) {
		assert.Contains(t, u.run(t, "dist", tool(t, "helm"), "show", "chart", chart), "\nversion: "+version+"\n")
		u.run(t, "dist", tool(t, "kubectl"), "apply", "--server-side", "--filename", "install.yaml")
		assert.Equal(t, image+" "+image, u.run(t, "", tool(t, "kubectl"), "get", "daemonsets,deployments", "--namespace", "gpuberth-system",
			"--output", "jsonpath={.items[*].spec.template.spec.containers[*].image}"))
	})
	t.Run("the unpacked archive works", func(t *testing.T) {
		require.NoError(t, os.Mkdir(u.path("unpacked"), 0o755))
		u.run(t, "unpacked", "tar", "--extract", "--file", u.path("dist", archive))
		assert.Contains(t, u.run(t, "unpacked", "go", "version", "-m", "kubectl-gpuberth"), "CGO_ENABLED=0")
		assert.Contains(t, u.read(t, "unpacked/THIRD_PARTY_LICENSES"), "==== github.com/NVIDIA/go-nvml: LICENSE")
		u.usePrograms(t, "unpacked", "v"+version, machine)
	})
	t.Run("go install works", func(t *testing.T) { u.usePrograms(t, "gobin", tag, machine) })
	t.Run("the krew manifest describes the archive", u.checkKrew)
	t.Run("the image works", func(t *testing.T) { u.useImage(t, machine) })
	t.Run("the image for arm64 works under emulation", func(t *testing.T) { u.useARMImage(t, machine) })
}

func (u user) usePrograms(t *testing.T, dir, version string, machine *host.Host) {
	agent, binder, plugin := u.path(dir, "gpuberth-agent"), u.path(dir, "gpuberth-binder"), u.path(dir, "kubectl-gpuberth")
	for _, program := range []string{agent, binder, plugin} {
		assert.Contains(t, strings.Fields(u.run(t, "", program, "--version")), version, program)
	}
	assertInventory(t, machine, u.run(t, "", agent, "scan", "--host-root", machine.Root, "-o", "json"))
	assert.Regexp(t, `trainer-gpu-0 .*Pending`, u.run(t, "", plugin, "plan", "-f", "examples"))

	health, err := cluster.ReservePort()
	require.NoError(t, err)
	webhook, err := cluster.ReservePort()
	require.NoError(t, err)
	log := u.path(dir + ".log")
	process, err := cluster.Run(log, binder, "--kubeconfig", u.kubeconfig, "--cert-dir", t.TempDir(), "--metrics-bind-address", "0",
		"--health-probe-bind-address", health.String(), "--webhook-bind-address", webhook.String())
	require.NoError(t, err)
	defer process.Kill()
	err = cluster.Await(t.Context(), "the binder to be ready", func(context.Context) error {
		response, err := http.Get("http://" + health.String() + "/readyz")
		if err != nil {
			return err
		}
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return fmt.Errorf("it answers %s", response.Status)
		}
		return nil
	})
	require.NoError(t, err, cluster.Tail(log, 20))
}

func assertInventory(t *testing.T, machine *host.Host, scan string) {
	var status v1alpha1.GPUNodeStatus
	require.NoError(t, json.Unmarshal([]byte(scan), &status))
	assert.Empty(t, machine.Faults(status.Units))
}

func (u user) checkKrew(t *testing.T) {
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				Selector         struct{ MatchLabels map[string]string }
				URI, SHA256, Bin string
				Files            []struct{ From string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(u.read(t, "dist/gpuberth.yaml")), &manifest))
	assert.Equal(t, "v"+version, manifest.Spec.Version)
	require.Len(t, manifest.Spec.Platforms, 2)
	platform := manifest.Spec.Platforms[0]
	assert.Equal(t, map[string]string{"os": "linux", "arch": "amd64"}, platform.Selector.MatchLabels)
	assert.Equal(t, "https://github.com/gpuberth/gpuberth/releases/download/v"+version+"/"+archive, platform.URI)
	assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(u.read(t, "dist/"+archive)))), platform.SHA256)
	var taken []string
	for _, file := range platform.Files {
		taken = append(taken, file.From)
	}
	assert.Subset(t, taken, []string{platform.Bin, "LICENSE"})
	assert.Subset(t, strings.Fields(u.run(t, "dist", "tar", "--list", "--file", archive)), taken)
}

func (u user) useImage(t *testing.T, machine *host.Host) {
	store := buildah.Store(u.path("images"))
	run := func(args ...string) string {
		output, err := store.Run(args...)
		require.NoError(t, err)
		return output
	}
	run("pull", "docker-archive:"+u.path("dist", imageFile))
	container := run("from", "--pull-never", image)
	assert.Equal(t, "65532:65532", run("inspect", "--format", "{{.OCIv1.Config.User}}", container))
	assert.Contains(t, run("run", container, "--", "gpuberth-binder", "--version"), "v"+version)
	assertInventory(t, machine, run("run", "--volume", machine.Root+":/host:ro", container, "--", "gpuberth-agent", "scan", "--host-root", "/host", "-o", "json"))
	// The loader fails to preload what it cannot find, and then does not list it.
	nvmlNeeds := []string{"libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
	loaded := run("run", "--env", "LD_TRACE_LOADED_OBJECTS=1", "--env", "LD_PRELOAD="+strings.Join(nvmlNeeds, ":"), container, "--", "gpuberth-agent")
	assert.Subset(t, strings.Fields(loaded), nvmlNeeds)
}

func (u user) useARMImage(t *testing.T, machine *host.Host) {
	assert.Contains(t, strings.Fields(u.run(t, "dist", "tar", "--list", "--file", armArchive)), "gpuberth-agent")
	require.NoError(t, os.MkdirAll(u.path("arm", "root"), 0o755))
	u.run(t, "arm", "tar", "--extract", "--file", u.path("dist", armImage))
	u.run(t, "arm", "tar", "--extract", "--file", "layer.tar.gz", "--directory", "root")
	assert.Contains(t, u.run(t, "arm", "sh", "-c", "cat *.json"), `"architecture": "arm64"`)

	emulate := func(program string, args ...string) string {
		return u.run(t, "arm", append([]string{"qemu-aarch64", "-L", "root", "root/usr/local/bin/" + program}, args...)...)
	}
	assert.Contains(t, emulate("gpuberth-binder", "--version"), "v"+version)
	assertInventory(t, machine, emulate("gpuberth-agent", "scan", "--host-root", machine.Root, "-o", "json"))
}
