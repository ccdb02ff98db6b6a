package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/naming"
)

// checkHolds finds those that are not there for their VMs.
func (e *exam) checkHolds() {
	const askWhy = "`kubectl gpuberth why gpudevice/NAME -n NAMESPACE` has the numbers"
	var lost, unstartable []string
	for _, d := range e.devices {
		switch {
		case d.Status.Phase == v1alpha1.PhaseLost:
			lost = append(lost, d.Namespace+"/"+d.Name)
		case live.Unstartable(d) != nil:
			unstartable = append(unstartable, d.Namespace+"/"+d.Name)
		}
	}
	if len(lost) > 0 {
		e.find(Error, "DeviceLost", "gpudevices", "these have lost their nodes, and no other has room: "+display.Some(lost),
			"bring the nodes back, or free or add units; "+askWhy)
	}
	if len(unstartable) > 0 {
		e.find(Warning, "Unstartable", "gpudevices", "these are held where no VM of theirs could start: "+display.Some(unstartable),
			"make room on their nodes, or on others that suit their VMs; "+askWhy)
	}
}

// stillFailingWithin is longer than the binder leaves a refused write alone.
const stillFailingWithin = 3 * time.Minute

// checkWrites names the objects that the binder has lately failed to write. Only its events tell.
func (e *exam) checkWrites(ctx context.Context) {
	events, err := live.List[corev1.Event](ctx, e.cluster, client.MatchingFields{"source": naming.Binder, "reason": message.WriteFailed})
	e.looked("the binder's writes", err)
	slices.SortFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	latest := map[[2]string]string{}
	for _, event := range events {
		if failure, ok := message.ReadWriteFailure(event.Message); ok && time.Since(event.LastTimestamp.Time) < stillFailingWithin {
			latest[[2]string{event.InvolvedObject.Namespace, strings.ToLower(failure.Kind) + "/" + failure.Name}] = failure.Cause
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(latest), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		where := ""
		if key[0] != "" {
			where = " in namespace " + key[0]
		}
		e.find(Error, "Unwritable", key[1], fmt.Sprintf("the binder could not write it%s in the last %d minutes: %s", where, int(stillFailingWithin.Minutes()), latest[key]),
			"mend the webhook, the policy or the quota that is in the way, or make the object smaller; the binder tries again every minute")
	}
}
