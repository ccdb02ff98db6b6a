package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
)

// stoppedOnN1 has the held VM "vm" stopped on n1 with 2 of 4 GPUs, and an n2 with so many.
func stoppedOnN1(t *testing.T, onN2 int) *world {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.node("n2", onN2)
	return w
}

func TestAnIdleDeviceLeavesACordonedNodeWhenAnotherHasRoom(t *testing.T) {
	w := stoppedOnN1(t, 1)
	w.run("running", h100s(2))
	w.editNode("n1", cordoned(true))
	w.after(time.Hour)
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NodeCordoned", "running-gpu-0": "Attached n1 NodeCordoned"}, w.devices())
	w.editNode("n2", offering(rawName, 8))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n2", "running-gpu-0": "Attached n1 NodeCordoned"}, w.devices())
}

func TestUnderStayTheVMWaitsForItsNode(t *testing.T) {
	w := stoppedOnN1(t, 8)
	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.OnCordon = v1alpha1.CordonStay })
	w.editNode("n1", cordoned(true))
	w.settle()
	w.start("vm")
	w.after(time.Hour)
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NodeUnavailable"}, w.devices())
	assert.Contains(t, w.lastEvent("vm"), "NodeUnavailable: node n1, which holds the VM's GPUs, is cordoned, and class h100 has onCordon: Stay")
	w.editNode("n1", cordoned(false))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Attached n1"}, w.devices())
}

func TestATaintIsNoCordon(t *testing.T) {
	w := stoppedOnN1(t, 8)
	w.editNode("n1", tainted("repair", "NoExecute"))
	w.after(time.Hour)
	assert.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices())
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-0": "Attached n2"}, w.devices())
}

func TestTheDevicesOfOneVMMoveTogetherToWhereItCanRun(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4, labelled("disk", "here"))
	w.device(acme, "x", "h100", 1)
	w.device(acme, "y", "h100", 1)
	w.vm("vm", gpus("device.gpuberth.io/x", "device.gpuberth.io/y"), func(t *template) { t.Spec.NodeSelector = map[string]string{"disk": "here"} })
	w.settle()
	w.node("small", 1, labelled("disk", "here"))
	w.node("diskless", 2)
	w.store.Remove(store.Get[*corev1.Node](w.store, "", "n1"))
	w.settle()
	assert.Equal(t, states{"x": "Lost n1 NoFit", "y": "Lost n1 NoFit"}, w.devices())
	w.node("n2", 8, labelled("disk", "here"))
	w.settle()
	assert.Equal(t, states{"x": "Bound n2", "y": "Bound n2"}, w.devices())
}

func TestANodeIsLostOnlyAfterTheGrace(t *testing.T) {
	for name, fail := range map[string]func(*world) func(*corev1.Node){
		"NodeNotReady": func(w *world) func(*corev1.Node) { return w.ready(corev1.ConditionUnknown) },
		"TooFewUnits":  func(*world) func(*corev1.Node) { return offering(rawName, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			w := stoppedOnN1(t, 8)
			w.editNode("n1", fail(w))
			w.after(4 * time.Minute)
			w.node("n1", 4)
			w.after(time.Hour)
			assert.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices(), "a dip is not a loss")

			w.editNode("n1", fail(w))
			w.after(4 * time.Minute)
			w.restart()
			w.after(59 * time.Second)
			assert.Equal(t, states{"vm-gpu-0": "Bound n1 " + name}, w.devices())
			w.after(time.Second)
			assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices(), "the timer survives a restart")
		})
	}
}

func TestANodeThatGoesOrStopsServingIsLostAtOnce(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"deleted":    func(w *world) { w.store.Remove(store.Get[*corev1.Node](w.store, "", "n1")) },
		"relabelled": func(w *world) { w.editNode("n1", labelled("gpu", "none")) },
	} {
		t.Run(name, func(t *testing.T) {
			w := stoppedOnN1(t, 1)
			w.budget(acme, "b", total(2))
			w.device("tenant-other", "waiting", "h100", 5)
			w.settle()
			lose(w)
			w.settle()
			assert.Equal(t, "Lost n1 NoCapacity", w.devices()["vm-gpu-0"])
			assert.NotNil(t, w.CheckOrder(acme, "h100", 1), "it still counts")

			w.budget(acme, "b", total(0))
			w.editNode("n2", offering(rawName, 5))
			w.settle()
			assert.Equal(t, states{"vm-gpu-0": "Bound n2", "waiting": "Pending NoCapacity"}, w.devices(), "it goes first, and no budget is asked")
		})
	}
}

func TestTheYoungestIdleDeviceGivesWay(t *testing.T) {
	for name, squeeze := range map[string]func(*world){
		"a card is lost":   func(w *world) { w.editNode("n1", offering(rawName, 3)) },
		"a pod slipped in": func(w *world) { w.runningPod("other", "pod", "n1", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.node("n1", 4)
			for _, name := range []string{"c-oldest", "b", "a-youngest"} {
				w.device(acme, name, "h100", 1)
			}
			w.run("running", h100s(1))
			squeeze(w)
			w.after(5 * time.Minute)
			assert.Equal(t, states{"c-oldest": "Bound n1", "b": "Bound n1", "a-youngest": "Lost n1 NoCapacity", "running-gpu-0": "Attached n1"}, w.devices())
		})
	}
}

func TestAnAttachedDeviceOnADeadNodeWaitsForItsVMI(t *testing.T) {
	w := stoppedOnN1(t, 8)
	w.start("vm")
	w.editNode("n1", w.ready(corev1.ConditionUnknown))
	w.after(time.Hour)
	assert.Equal(t, states{"vm-gpu-0": "Lost n1 NodeUnavailable"}, w.devices())

	w.editNode("n1", w.ready(corev1.ConditionTrue))
	assert.Equal(t, int64(2), w.UnitsOn("n1", "h100").Free, "its pod still has the units")
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Attached n1"}, w.devices())

	w.editNode("n1", w.ready(corev1.ConditionUnknown))
	edit(w, acme, "vm", func(v *virtv1.VirtualMachineInstance) { v.Status.Phase = virtv1.Failed })
	w.after(4 * time.Minute)
	assert.Equal(t, states{"vm-gpu-0": "Attached n1 NodeNotReady"}, w.devices())
	w.after(time.Minute)
	assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices(), "on a dead node the VMI alone decides")
}

func TestAStartingVMWaitsOutARebootAndNoLonger(t *testing.T) {
	const kvm = "devices.kubevirt.io/kvm"
	needsKVM := func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests[kvm] = units(1) }
	reboot := func() *world {
		w := stoppedOnN1(t, 8)
		w.editNode("n2", offering(kvm, 1))
		w.editNode("n1", w.ready(corev1.ConditionFalse))
		w.after(3 * time.Minute)
		w.start("vm", needsKVM)
		w.after(50 * time.Second)
		w.editNode("n1", offering(rawName, 0))
		w.editNode("n1", w.ready(corev1.ConditionTrue))
		w.after(50 * time.Second)
		w.editNode("n1", offering(rawName, 4))
		w.settle()
		assert.Contains(t, w.lastEvent("vm"), "NodeUnavailable: node n1, which holds the VM's GPUs, is not ready for VMs")
		return w
	}
	w := reboot()
	w.editNode("n1", offering(kvm, 1))
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("vm"))

	w = reboot()
	w.after(10 * time.Second)
	assert.Equal(t, "n2", w.nodeOf("vm"))
}

func TestAVMWhoseUnitsAreStillThereStartsOnAShortNode(t *testing.T) {
	w := stoppedOnN1(t, 0)
	w.run("younger", h100s(2), holding)
	w.stop("younger")
	w.editNode("n1", offering(rawName, 3))
	w.start("younger")
	w.start("vm")
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("vm"), w.nodeOf("younger")})
	w.after(time.Minute)
	assert.Contains(t, w.lastEvent("younger"), "NodeUnavailable: node n1, which holds the VM's GPUs, offers 3 of nvidia.com/GH100_H100 where 4 are booked, and its GPUs cannot move")
}

func TestAHoldDoesNotMoveToWhereItsVMCannotStart(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"its disk is local": func(w *world) {
			onN1 := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: "In", Values: []string{"n1"}}},
			}}}
			w.store.Put(&corev1.PersistentVolume{ObjectMeta: w.meta("", "pv"), Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: onN1}}})
			w.store.Put(&corev1.PersistentVolumeClaim{ObjectMeta: w.meta(acme, "root"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}})
			w.editVM("vm", func(t *template) {
				t.Spec.Volumes = []virtv1.Volume{{VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: "root"}}}}
			})
		},
		"KubeVirt is down there": func(w *world) { w.editNode("n2", labelled("kubevirt.io/schedulable", "false")) },
	} {
		t.Run(name, func(t *testing.T) {
			w := stoppedOnN1(t, 8)
			spoil(w)
			w.editNode("n1", cordoned(true))
			w.after(time.Hour)
			assert.Equal(t, states{"vm-gpu-0": "Bound n1 NodeCordoned"}, w.devices())
		})
	}
}

func TestAHoldMayMoveToATaintThatItsVMTolerates(t *testing.T) {
	w := stoppedOnN1(t, 8)
	w.editNode("n2", tainted("dedicated", "NoSchedule"))
	w.editNode("n1", cordoned(true))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NodeCordoned"}, w.devices())
	w.editVM("vm", func(t *template) { t.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: "Exists"}} })
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices())
}

func TestALostDeviceMayAlwaysReturnToItsOwnNode(t *testing.T) {
	w := stoppedOnN1(t, 0)
	w.editNode("n1", tainted("dedicated", "NoSchedule"))
	w.editVM("vm", func(t *template) { t.Spec.NodeSelector = map[string]string{"no": "node"} })
	w.editNode("n1", w.ready(corev1.ConditionUnknown))
	w.after(6 * time.Minute)
	assert.Equal(t, states{"vm-gpu-0": "Lost n1 NoCapacity"}, w.devices())
	w.editNode("n1", w.ready(corev1.ConditionTrue))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NoFit"}, w.devices())
}

func TestAVMShrinksOntoWhatItsNodeHasLeft(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.run("vm", h100s(8), holding)
	w.stop("vm")
	w.run("neighbour", h100s(1))
	w.editNode("n1", offering(rawName, 7))
	w.editVM("vm", h100s(7))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-1": "Attached n1", "neighbour-gpu-0": "Pending NoCapacity"}, w.devices())
}

func TestAConflictBetweenClassesGivesNoHeldUnitToARawPod(t *testing.T) {
	w := stoppedOnN1(t, 0)
	w.rawPod("other", "pod", 3)
	w.class("slip", func(c *v1alpha1.GPUClassSpec) { c.ResourceName = rawName })
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Lost n1 NoCapacity"}, w.devices())
	assert.Contains(t, w.lastEvent("other/pod"), "kept for Lost devices")
	w.store.Delete(w.getClass("slip"), w.now)
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices())
	assert.Empty(t, w.nodeOf("other/pod"))
}

func TestPodThatOutlivesItsAttachmentIsCountedAsSoonAsThatIsDecided(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("train", holding, h100s(2))
	w.store.Remove(store.Get[*corev1.Node](w.store, "", "n1"))
	w.store.Remove(w.vmi("train"))
	require.NotEmpty(t, w.Plan(w.now).Actions, "the device is detached, as its node is dead")

	w.node("n1", 4)
	assert.Zero(t, w.UnitsOn("n1", "h100").Free, "the pod has two units, and the device two")
}
