package lifecycle

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/naming"
)

// Prepare makes a cluster ready for this version's binder and agents.
func (in *Installation) Prepare(ctx context.Context) error {
	var installed bool
	err := run(ctx,
		step{"Looking for an installation", func(ctx context.Context) (err error) {
			installed, err = in.hasWebhooks(ctx)
			return err
		}},
		step{"Updating the CRDs", in.updateCRDs})
	if err != nil || installed {
		return err
	}
	return run(ctx, step{"Looking for pods that wait for GPUs without the gate", in.deleteUngated})
}

// deleteUngated deletes the pods that kube-scheduler would place, past every hold
// and budget, as soon as the agents run: those whose gate an uninstall lifted, and
// those made while gpuberth was away. A gate cannot be added; a pod's successor gets one.
func (in *Installation) deleteUngated(ctx context.Context) error {
	pods, err := in.unscheduledPods(ctx, func(pod *corev1.Pod) bool {
		ours := pod.Annotations[naming.VMIAnnotation] != "" ||
			asksFor(pod, func(name corev1.ResourceName) bool { return strings.HasPrefix(string(name), naming.ClassPrefix) })
		return ours && !gated(pod) && pod.Annotations[naming.NodeAnnotation] == "" && pod.DeletionTimestamp == nil
	})
	if err != nil {
		return err
	}
	for _, pod := range pods {
		name := client.ObjectKeyFromObject(pod).String()
		// The precondition spares one that another plugin has let start meanwhile.
		if err := in.client.Delete(ctx, pod, client.Preconditions{ResourceVersion: &pod.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the pod %s: %w", name, err)
		}
		log.FromContext(ctx).Info("Deleted a pod that had not started; if its VM does not start again by itself, start it", "pod", name)
	}
	return nil
}
