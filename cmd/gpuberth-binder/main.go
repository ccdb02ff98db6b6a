// Command gpuberth-binder attaches GPUs to VMs and serves gpuberth's webhooks.
package main

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/gpuberth/gpuberth/binder"
	"github.com/gpuberth/gpuberth/model"
)

func main() {
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)
	if err := command().ExecuteContext(signals.SetupSignalHandler()); err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var kubeconfig string
	options := binder.Options{Options: model.DefaultOptions()}
	cmd := &cobra.Command{
		Use:          "gpuberth-binder",
		Short:        "Attach GPUs to KubeVirt VMs, hold them, and enforce budgets",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
			if err != nil {
				return fmt.Errorf("finding the cluster (outside one, give --kubeconfig): %w", err)
			}
			return binder.Run(cmd.Context(), config, options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file; by default the pod's service account is used")
	flags.StringVar(&options.Namespace, "namespace", "gpuberth-system", "namespace of the binder's Service, Secret and Lease")
	flags.StringVar(&options.KubeVirtUser, "kubevirt-user", "system:serviceaccount:kubevirt:kubevirt-controller", "user as which KubeVirt creates launcher pods")
	flags.StringVar(&options.TenantPrefix, "tenant-prefix", "", "namespaces with this prefix nest by dashes, as in tenant-acme-dev below tenant-acme")
	flags.DurationVar(&options.LossGrace, "loss-grace", options.LossGrace, "how long a node may be NotReady, or short of units, before idle devices leave it")
	flags.DurationVar(&options.StartGrace, "start-grace", options.StartGrace, "how long a starting VM waits for such a node before its devices move")
	flags.DurationVar(&options.ScheduleGrace, "schedule-grace", options.ScheduleGrace, "how long kube-scheduler may refuse a pinned pod before the binder steps in")
	flags.DurationVar(&options.LeaseDuration, "lease-duration", 15*time.Second, "how long a leader that has vanished goes unreplaced")
	flags.StringVar(&options.CertDir, "cert-dir", filepath.Join(os.TempDir(), "gpuberth-binder"), "writable directory for a copy of the serving certificate")
	flags.StringVar(&options.WebhookAddress, "webhook-bind-address", ":9443", "address of the webhooks")
	flags.StringVar(&options.MetricsAddress, "metrics-bind-address", ":8080", "address of /metrics, or 0 for none")
	flags.StringVar(&options.HealthAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz, or 0 for none")
	return cmd
}
