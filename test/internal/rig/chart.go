package rig

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// Render returns the chart's objects, without its hooks. Each value is as for helm's --set.
func (r *Rig) Render(ctx context.Context, values ...string) ([]*unstructured.Unstructured, error) {
	helm, err := cluster.Tool(ctx, "helm")
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, helm, "template", "gpuberth", cluster.Repository("deploy", "chart"), "--namespace", Namespace,
		"--kubeconfig", r.Kubeconfig, "--include-crds", "--no-hooks", fmt.Sprintf("--set=binder.servicePort=%d", r.service.port()))
	for _, value := range values {
		cmd.Args = append(cmd.Args, "--set", value)
	}
	cmd.Stderr = &stderr
	manifest, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return cluster.Decode(manifest)
}

// installChart applies the chart as it is, with two exceptions. Its workloads
// are only validated, because the rig runs their programs itself, and its
// Service leads to the rig's stand-in for kube-proxy.
func (r *Rig) installChart(ctx context.Context) error {
	objects, err := r.Render(ctx)
	if err != nil {
		return err
	}
	if err := r.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}); err != nil {
		return err
	}
	for _, object := range objects {
		var c client.Client = r.Client
		switch object.GetKind() {
		case "Deployment", "DaemonSet":
			c = client.NewDryRunClient(c)
		case "Service":
			if object.GetName() == BinderName {
				object.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": "127.0.0.1"}
			}
		}
		if err := cluster.Create(ctx, c, object); err != nil {
			return err
		}
	}
	return nil
}
