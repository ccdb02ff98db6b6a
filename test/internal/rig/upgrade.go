package rig

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// UpgradeChart does helm's part of an upgrade from Options.Release to the working tree: it runs the hook, applies the
// chart, and deletes what the chart no longer has. The programs run on; see Upgrade. Use undoes neither.
func (r *Test) UpgradeChart() {
	r.t.Helper()
	ctx := r.t.Context()
	r.prepare()
	before, err := r.render(ctx, r.chart, "--no-hooks")
	r.Must(err)
	after, err := r.render(ctx, todaysChart, "--no-hooks", "--is-upgrade")
	r.Must(err)
	r.Must(r.apply(ctx, after))
	r.deleteRendered(slices.DeleteFunc(before, func(old *unstructured.Unstructured) bool {
		return slices.ContainsFunc(after, func(kept *unstructured.Unstructured) bool {
			return kept.GetKind() == old.GetKind() && client.ObjectKeyFromObject(kept) == client.ObjectKeyFromObject(old)
		})
	}))
}

// prepare runs the hook that comes before an upgrade, with the rights that the chart gives its Job.
func (r *Test) prepare() {
	r.t.Helper()
	ctx := r.t.Context()
	hook, err := r.render(ctx, todaysChart, "--show-only", "templates/hook-prepare.yaml")
	r.Must(err)
	r.Must(r.apply(ctx, hook))
	account, err := cluster.ServiceAccount(ctx, r.Admin, Namespace, "gpuberth-prepare", "")
	r.Must(err)
	kubeconfig := r.path("prepare.kubeconfig")
	r.Must(cluster.WriteKubeconfig(kubeconfig, account))
	output, err := exec.CommandContext(ctx, r.todays(BinderName),
		"prepare", "--namespace", Namespace, "--kubeconfig", kubeconfig).CombinedOutput()
	if err != nil {
		r.Must(fmt.Errorf("running the hook: %w\n%s", err, output))
	}
	r.deleteRendered(hook)
}

func (r *Test) deleteRendered(objects []*unstructured.Unstructured) {
	r.t.Helper()
	for _, object := range objects {
		// Workloads were never stored.
		r.Must(client.IgnoreNotFound(r.Client.Delete(r.t.Context(), object)))
	}
}

// Upgrade terminates a replica or an agent. From its next start it runs the working tree's program.
func (r *Test) Upgrade(d *Daemon) {
	r.t.Helper()
	program := r.todays(filepath.Base(d.program))
	d.Terminate()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.program = program
}

func (r *Test) todays(program string) string {
	r.t.Helper()
	dir, err := cluster.Build(r.t.Context(), program)
	r.Must(err)
	return filepath.Join(dir, program)
}

// LeaveService takes a replica out of the Service until Thaw, so that the others answer all admission. It may still lead.
func (b *Binder) LeaveService() {
	b.frozen.Store(true)
	b.rig.service.disconnect(b)
}

// StartAgentOffline is StartAgent with an API server that refuses every connection.
func (n *Node) StartAgentOffline(ctx context.Context) error {
	nowhere, err := cluster.ReservePort()
	if err != nil {
		return err
	}
	kubeconfig := filepath.Join(n.KubeletDir, "offline.kubeconfig")
	if err := cluster.WriteKubeconfig(kubeconfig, &rest.Config{Host: "https://" + nowhere.String()}); err != nil {
		return err
	}
	usual := n.flags
	defer func() { n.flags = usual }()
	n.flags = slices.Concat(usual, []string{"--kubeconfig", kubeconfig})
	return n.StartAgent(ctx)
}
