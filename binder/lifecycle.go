package binder

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/gpuberth/gpuberth/binder/internal/lifecycle"
)

// Prepare comes before an install or an upgrade in a namespace. It brings the CRDs up to
// this version, and before an install deletes the unscheduled GPU pods that have no gate.
func Prepare(ctx context.Context, config *rest.Config, namespace string) error {
	installation, err := lifecycle.New(config, namespace)
	if err != nil {
		return err
	}
	return installation.Prepare(ctx)
}

// Uninstall removes the webhooks and policies, stops the binder and the agents of a
// namespace, and then removes gpuberth's gates and finalizers. VMs run on.
func Uninstall(ctx context.Context, config *rest.Config, namespace string) error {
	installation, err := lifecycle.New(config, namespace)
	if err != nil {
		return err
	}
	return installation.Uninstall(ctx)
}
