package tenants_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const record = "gpuberth.io/record"

// recorded waits until a backup would have a device on a node.
func (c cloud) recorded(device *v1alpha1.GPUDevice, node string) {
	c.t.Helper()
	c.Until("the device's record", device, func() bool {
		return device.Annotations[record] != "" && strings.Contains(device.Annotations[record], node)
	})
}

func TestARestoreLosesNoHold(t *testing.T) {
	c := use(t)
	stopped := c.vm(acme, "stopped", rig.Class("h100", 8), rig.Hold())
	c.runs(stopped, "gpu-1", 8)
	c.StopVM(stopped)
	named := c.order(acme, "named", "h100", 6, "gpu-2")
	running := c.vm(acme, "running", rig.NamedDevice("named"))
	c.runs(running, "gpu-2", 6)
	waiting := rig.Device(other, "a-waiting", "h100", 8)
	c.admitted(c.Client, waiting)
	c.recorded(templateOf(stopped, 0), "gpu-1")
	c.recorded(named, "gpu-2")
	c.recorded(waiting, "")
	backup, held := c.BackUp(other, acme), templateOf(stopped, 0)
	// No new order would be admitted.
	c.budget(acme, total(0))

	for name, arrange := range map[string]func([]*unstructured.Unstructured){
		"as Velero orders it": func([]*unstructured.Unstructured) {},
		"the other way round": func(all []*unstructured.Unstructured) { slices.Reverse(all[1:]) },
	} {
		t.Log(name)
		c.Wipe(acme, other)
		c.Free("h100", 16)
		objects := slices.Clone(backup)
		arrange(objects)
		for _, obj := range objects {
			// KubeVirt makes a VMI by itself for a VM that comes first.
			if obj.GetKind() != "VirtualMachineInstance" || name == "as Velero orders it" {
				c.Create(obj.DeepCopy())
			}
		}
		c.says(waiting, "Restoring")
		c.is(held, v1alpha1.PhaseBound, "gpu-1")
		c.Get(stopped)
		c.Until("the VM to own its hold", held, func() bool { return metav1.IsControlledBy(held, stopped) })
		c.runs(running, "gpu-2", 6)
		c.is(named, v1alpha1.PhaseAttached, "gpu-2")
		assert.Len(t, c.Devices(acme), 2)
	}
	c.StartVM(stopped)
	c.runs(stopped, "gpu-1", 8)

	c.Delete(stopped)
	c.Gone(templateOf(stopped, 0))
	c.Eventually("the event of its end", func(ctx context.Context) error {
		var events corev1.EventList
		err := c.Client.List(ctx, &events, client.MatchingFields{"reason": "HoldEnded", "involvedObject.uid": string(held.UID)})
		return errors.Join(err, lacks(fmt.Sprint(events.Items), "no longer holds 8 of class h100 on node gpu-1: its VM was deleted"))
	})
}

func TestARestoreNeedsNoBinder(t *testing.T) {
	c := use(t)
	held := c.order(acme, "held", "h100", 8, "gpu-1")
	c.recorded(held, "gpu-1")
	backup := c.BackUp(acme)
	c.Wipe(acme)
	for _, binder := range c.Binders() {
		binder.Kill()
	}
	c.Create(backup[0])
	c.RestartBinders()
	c.is(held, v1alpha1.PhaseBound, "gpu-1")
}

func TestATenantCannotForgeARecord(t *testing.T) {
	c := use(t)
	const forged = `{"orderedAt": 1, "node": "gpu-2"}`
	tenant, device := c.Tenant(acme), rig.Device(acme, "forged", "h100", 2)
	device.Annotations = map[string]string{record: forged}
	c.admitted(tenant, device)
	require.NotContains(t, device.Annotations, record)
	c.is(device, v1alpha1.PhaseBound, "gpu-1")
	c.forbidden(c.patch(tenant, device, `{"metadata": {"annotations": {%q: %q}}}`, record, forged), "only the binder may write the annotation "+record)

	// One that goes is written again, and nothing else is lost.
	c.recorded(device, "gpu-1")
	c.Must(c.patch(tenant, device, `{"metadata": {"annotations": {%q: null, "note": "mine"}}}`, record))
	c.recorded(device, "gpu-1")
	assert.Equal(t, "mine", device.Annotations["note"])
}
