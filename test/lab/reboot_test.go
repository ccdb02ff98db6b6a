//go:build lab

package lab

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestHeldVMReturnsToItsNodeAfterAReboot(t *testing.T) {
	t.Parallel()
	for name, boot := range map[string]struct {
		agent agentKind
		// start follows the power's return.
		start func(*pool, *machine, guest)
	}{
		"agent first": {agentAsProcess, func(p *pool, m *machine, g guest) {
			p.Must(m.startAgent(p.t.Context()))
			p.unit(m, g.addresses[0], withheld("KubeletUnavailable"))
			p.Must(m.startKubelet())
		}},
		"kubelet first": {agentAsProcess, func(p *pool, m *machine, g guest) {
			p.Must(m.startKubelet())
			// The VM starts again at once, and must not run off to the other node.
			p.replaced(g)
			p.waiting(g.vm, "NodeUnavailable")
			p.Must(m.startAgent(p.t.Context()))
		}},
		"agent in its pod": {agentInPod, func(p *pool, m *machine, _ guest) {
			p.Must(m.startKubelet())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPool(t)
			home := p.addNode(cards(h100ID, h100ID), boot.agent)
			class := p.class("h100", h100ID)
			p.Create(class)
			p.Free(class.Name, 2)
			before := p.run("held", rig.Class(class.Name, 2), rig.Hold())
			device := p.DeviceIn(p.name, naming.TemplateDevice("held", 0), v1alpha1.PhaseAttached)
			p.addNode(cards(h100ID, h100ID), agentAsProcess)
			p.Free(class.Name, 2)

			home.powerOff()
			p.markUnreachable(home)
			p.Must(home.powerOn(t.Context()))
			boot.start(p, home, before)

			p.replaced(before)
			assert.Equal(t, home.Name, p.running(before.vm).pod.Spec.NodeName)
			after := p.DeviceIn(p.name, device.Name, v1alpha1.PhaseAttached)
			assert.Equal(t, device.UID, after.UID)
			assert.Equal(t, device.Status.BoundAt, after.Status.BoundAt, "the device has never moved")
			p.Free(class.Name, 2)
		})
	}
}

// markUnreachable says of a node what the controller manager would after 50 s of silence, and waits for the taint that follows.
func (p *pool) markUnreachable(m *machine) {
	p.t.Helper()
	node := m.node()
	p.Must(p.Client.Status().Patch(p.t.Context(), node, client.RawPatch(types.StrategicMergePatchType,
		[]byte(`{"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}}`))))
	p.Until("the node to be tainted", node, func() bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnreachable })
	})
}

// replaced waits until a guest's VM has another VMI.
func (p *pool) replaced(g guest) {
	p.t.Helper()
	vmi := rig.VMI(p.name, g.vm.Name)
	p.Until("a new VMI", vmi, func() bool { return vmi.UID != g.pod.OwnerReferences[0].UID })
}
