// Package install tests the chart's values, its rights and the binder's commands
// prepare and uninstall, on a real API server with no nodes or controllers.
// test/lab runs the whole of it on real kubelets.
package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

var (
	chart = cluster.Repository("deploy", "chart")
	// plane is shared, one test at a time. Only a Rig's helpers that go through the API server apply to it.
	plane    rig.Rig
	programs string
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	var err error
	if plane.Dir, err = os.MkdirTemp("", "gpuberth-"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	defer os.RemoveAll(plane.Dir)
	plane.Kubeconfig = filepath.Join(plane.Dir, "kubeconfig")
	m.Run()
	plane.Stop()
}

var start = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	if programs, err = cluster.Build(ctx, rig.BinderName); err != nil {
		return err
	}
	if plane.Cluster, err = cluster.Start(ctx, plane.Dir, cluster.Options{}); err != nil {
		return err
	}
	if plane.Client, err = rig.NewClient(plane.Admin); err != nil {
		return err
	}
	return errors.Join(cluster.WriteKubeconfig(plane.Kubeconfig, plane.Admin), virt.Install(ctx, plane.Admin))
})

func use(t *testing.T) *rig.Test {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a cluster")
	}
	require.NoError(t, start())
	return plane.For(t)
}

// install applies the chart as a release's install.yaml has it, and returns its objects.
func install(t *testing.T, values ...string) []*unstructured.Unstructured {
	t.Helper()
	objects := render(t, append([]string{"--include-crds", "--no-hooks"}, values...)...)
	namespace, err := cluster.Decode([]byte("{apiVersion: v1, kind: Namespace, metadata: {name: " + rig.Namespace + "}}"))
	require.NoError(t, err)
	for _, object := range append(namespace, objects...) {
		apply(t, object)
	}
	// They exist, so this only waits for the CRDs to be served.
	require.NoError(t, cluster.Create(t.Context(), plane.Client, objects...))
	return objects
}

func apply(t *testing.T, object *unstructured.Unstructured, options ...client.ApplyOption) {
	t.Helper()
	require.NoError(t, plane.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object.DeepCopy()),
		append(options, client.FieldOwner("kubectl"), client.ForceOwnership)...), "%s %s", object.GetKind(), object.GetName())
}

func render(t *testing.T, flags ...string) []*unstructured.Unstructured {
	t.Helper()
	manifest, err := template(t, flags...)
	require.NoError(t, err)
	objects, err := cluster.Decode([]byte(manifest))
	require.NoError(t, err)
	return objects
}

func template(t *testing.T, flags ...string) (string, error) {
	return tool(t, "helm", append([]string{"template", "gpuberth", chart, "--namespace", rig.Namespace}, flags...)...)
}

func tool(t *testing.T, name string, args ...string) (string, error) {
	path, err := cluster.Tool(t.Context(), name)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), path, args...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + plane.Kubeconfig, "HOME=" + plane.Dir}, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), err
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	out, err := tool(t, "kubectl", args...)
	require.NoError(t, err)
	return out
}

// hook runs one of the binder's commands with the rights that the chart gives its Job.
func hook(t *testing.T, command string, flags ...string) (string, error) {
	t.Helper()
	for _, object := range render(t, "--show-only", "templates/hook-"+command+".yaml") {
		apply(t, object)
	}
	account, err := cluster.ServiceAccount(t.Context(), plane.Admin, rig.Namespace, "gpuberth-"+command, "")
	require.NoError(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, cluster.WriteKubeconfig(kubeconfig, account))
	args := append([]string{command, "--kubeconfig", kubeconfig}, flags...)
	out, err := exec.CommandContext(t.Context(), filepath.Join(programs, rig.BinderName), args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w\n%s", err, out)
	}
	return string(out), err
}

func mustHook(t *testing.T, command string) string {
	t.Helper()
	out, err := hook(t, command)
	require.NoError(t, err)
	return out
}
