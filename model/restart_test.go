package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// contested has the VM "vm", with no hold, on all of a node, and an older order that waits.
func contested(t *testing.T, changes ...func(*model.Options)) *world {
	w := newWorld(t, changes...)
	w.node("n1", 8)
	w.run("vm", h100s(8))
	w.run("other/waits", h100s(8))
	w.after(time.Hour)
	return w
}

func TestARestartKeepsItsGPUs(t *testing.T) {
	w := contested(t)
	w.end("vm")
	kept := w.getDevice("vm-gpu-0")
	assert.Equal(t, w.now.Add(6*time.Minute), kept.Status.KeptUntil.UTC())
	assert.Equal(t, int64(8), w.Census().Units[model.Holding{Namespace: acme, Class: "h100", State: "held"}])
	w.restart()
	w.after(5 * time.Minute)
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-0": "Attached n1", "waits-gpu-0": "Pending NoCapacity"}, w.devices())
	assert.Equal(t, kept.UID, w.getDevice("vm-gpu-0").UID)
	assert.Nil(t, w.getDevice("vm-gpu-0").Status.KeptUntil)
}

func TestOnlyAVMThatKubeVirtStartsAgainKeepsItsGPUs(t *testing.T) {
	const gone, restarted = "gone", "restarted"
	for strategy, keeps := range map[virtv1.VirtualMachineRunStrategy][]virtv1.VirtualMachineInstancePhase{
		virtv1.RunStrategyAlways:         {virtv1.Failed, virtv1.Succeeded, gone, restarted},
		virtv1.RunStrategyRerunOnFailure: {virtv1.Failed, restarted},
		virtv1.RunStrategyManual:         {restarted},
		virtv1.RunStrategyOnce:           {gone, restarted},
		virtv1.RunStrategyHalted:         {},
	} {
		var got []virtv1.VirtualMachineInstancePhase
		for _, end := range []virtv1.VirtualMachineInstancePhase{virtv1.Failed, virtv1.Succeeded, gone, restarted} {
			w := contested(t)
			edit(w, acme, "vm", func(m *virtv1.VirtualMachine) {
				m.Spec.RunStrategy, m.Status.RunStrategy = &strategy, strategy
				if end == restarted {
					m.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StopRequest}, {Action: virtv1.StartRequest}}
				}
			})
			w.removePods("vm")
			if end == gone || end == restarted {
				w.store.Remove(w.vmi("vm"))
			} else {
				edit(w, acme, "vm", func(v *virtv1.VirtualMachineInstance) { v.Status.Phase = end })
			}
			w.settle()
			if w.nodeOf("other/waits") == "" {
				got = append(got, end)
			}
		}
		assert.ElementsMatch(t, keeps, got, strategy)
	}
}

func TestKeptGPUsGo(t *testing.T) {
	for name, c := range map[string]func(*world){
		"after the grace":           func(w *world) { w.after(6 * time.Minute) },
		"when the VM is stopped":    func(w *world) { w.switchVM("vm", virtv1.RunStrategyAlways, virtv1.RunStrategyHalted) },
		"when the VM is deleted":    func(w *world) { w.store.Remove(w.getVM("vm")) },
		"when it is to borrow":      func(w *world) { w.editVM("vm", preemptible) },
		"when the node is cordoned": func(w *world) { w.editNode("n1", cordoned(true)) },
		"when the node fails":       func(w *world) { w.editNode("n1", w.ready(corev1.ConditionUnknown)) },
		"when the node is short":    func(w *world) { w.editNode("n1", offering(rawName, 7)) },
	} {
		w := contested(t)
		w.end("vm")
		require.Equal(t, "Bound n1", w.devices()["vm-gpu-0"])
		c(w)
		w.settle()
		assert.Nil(t, w.getDevice("vm-gpu-0"), name)
	}
	w := contested(t, func(o *model.Options) { o.RestartGrace = 0 })
	w.end("vm")
	assert.Equal(t, states{"waits-gpu-0": "Attached n1"}, w.devices())
}

func TestAVMThatCannotStartAgainGivesItsGPUsUpAfterTheGrace(t *testing.T) {
	w := contested(t)
	w.end("vm")
	w.start("vm", cpus(1000))
	assert.Equal(t, "Bound n1 NoFit", w.devices()["vm-gpu-0"])
	w.after(6 * time.Minute)
	assert.Equal(t, states{"vm-gpu-0": "Pending NoCapacity", "waits-gpu-0": "Attached n1"}, w.devices())
}

func TestKeptGPUsAreReplacedLikeAHoldAndLendNothing(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", total(8))
	w.run("vm", h100s(6), annotated(naming.LendToAnnotation, "*"))
	w.end("vm")
	w.borrower("other/borrower", 4)
	w.editVM("vm", h100s(8))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-1": "Attached n1", "borrower-gpu-0": "Pending NoCapacity"}, w.devices())
}

func TestKeptGPUsKeepTheirRoomAndCanBecomeAHold(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.vm("vm", h100s(4))
	w.start("vm", cpus(30))
	w.vm("other/large", h100s(1))
	w.start("other/large", cpus(40))
	w.removePods("vm")
	w.settle()
	w.end("vm")
	assert.Empty(t, w.nodeOf("other/large"))
	w.editVM("vm", holding)
	w.after(time.Hour)
	assert.Equal(t, "Bound n1", w.devices()["vm-gpu-0"])
	assert.Nil(t, w.getDevice("vm-gpu-0").Status.KeptUntil)
}

func TestADeviceThatItsVMIOwnsIsGivenToItsVM(t *testing.T) {
	w := contested(t)
	edit(w, acme, "vm-gpu-0", func(d *v1alpha1.GPUDevice) { d.OwnerReferences = controller("VirtualMachineInstance", w.vmi("vm")) })
	w.restart()
	w.settle()
	w.end("vm")
	assert.Equal(t, "Bound n1", w.devices()["vm-gpu-0"])
}
