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

var todaysChart = cluster.Repository("deploy", "chart")

// Render returns the chart's objects, without its hooks. Each value is as for helm's --set.
func (r *Rig) Render(ctx context.Context, values ...string) ([]*unstructured.Unstructured, error) {
	flags := []string{"--include-crds", "--no-hooks"}
	for _, value := range values {
		flags = append(flags, "--set", value)
	}
	return r.render(ctx, todaysChart, flags...)
}

func (r *Rig) render(ctx context.Context, chart string, flags ...string) ([]*unstructured.Unstructured, error) {
	helm, err := cluster.Tool(ctx, "helm")
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, helm, "template", "gpuberth", chart, "--namespace", Namespace,
		"--kubeconfig", r.Kubeconfig, fmt.Sprintf("--set=binder.servicePort=%d", r.service.port()))
	cmd.Args, cmd.Stderr = append(cmd.Args, flags...), &stderr
	manifest, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return cluster.Decode(manifest)
}

func (r *Rig) installChart(ctx context.Context) error {
	objects, err := r.render(ctx, r.chart, "--include-crds", "--no-hooks")
	if err != nil {
		return err
	}
	if err := r.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace}}); err != nil {
		return err
	}
	return r.apply(ctx, objects)
}

// apply stores a chart's objects as helm does, with two exceptions. Workloads
// are only validated, because the rig runs their programs itself, and the
// Service leads to the rig's stand-in for kube-proxy.
func (r *Rig) apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	var crds []*unstructured.Unstructured
	for _, object := range objects {
		var c client.Client = r.Client
		switch object.GetKind() {
		case "CustomResourceDefinition":
			crds = append(crds, object)
		case "Deployment", "DaemonSet", "Job":
			c = client.NewDryRunClient(c)
		case "Service":
			if object.GetName() == BinderName {
				object.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": "127.0.0.1"}
			}
		}
		applied := client.ApplyConfigurationFromUnstructured(object.DeepCopy())
		if err := c.Apply(ctx, applied, client.FieldOwner("helm")); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	// They exist, so this only waits until they are served.
	return cluster.Create(ctx, r.Client, crds...)
}
