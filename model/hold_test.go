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

func TestStoppedVMKeepsItsGPUs(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("held", h100s(2), holding)
	w.stop("held")
	w.run("neighbour", h100s(1))
	w.rawPod(acme, "raw", 1)
	w.rawPod(acme, "late", 1)
	w.run("waits", h100s(1))
	assert.Equal(t, []string{"n1", "n1", "", ""}, []string{w.nodeOf("neighbour"), w.nodeOf("raw"), w.nodeOf("late"), w.nodeOf("waits")})

	w.start("held")
	assert.Equal(t, states{"held-gpu-0": "Attached n1", "neighbour-gpu-0": "Attached n1", "waits-gpu-0": "Pending NoCapacity"}, w.devices())
	assert.Empty(t, w.lastEvent("held"))
}

func TestAHoldGoesWithItsAnnotationOrItsVM(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	for _, vm := range []string{"a", "b"} {
		w.run(vm, h100s(1), holding)
		w.stop(vm)
	}
	w.editVM("a", func(t *template) { t.ObjectMeta.Annotations = nil })
	w.settle()
	assert.Equal(t, states{"b-gpu-0": "Bound n1"}, w.devices())
	w.store.Remove(store.Get[*virtv1.VirtualMachine](w.store, acme, "b"))
	w.settle()
	assert.Empty(t, w.devices())
}

func TestAHoldAddedToARunningVMTakesEffectAtOnce(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(1))
	w.editVM("vm", holding)
	w.settle()
	w.stop("vm")
	assert.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices())
	assert.Equal(t, "VirtualMachine", w.getDevice("vm-gpu-0").OwnerReferences[0].Kind)
}

func TestAHeldVMGrowsAsIfItsOldDeviceWereGone(t *testing.T) {
	w := tenants(t, "acme total=4", "")
	w.node("n1", 4)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.editVM("vm", h100s(4))
	assert.Nil(t, w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, "vm")))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-1": "Attached n1"}, w.devices())
	assert.Equal(t, "n1", w.nodeOf("vm"))
}

func TestAHeldVMThatCannotGrowKeepsWhatItHad(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.run("other", h100s(1))
	w.editVM("vm", h100s(4))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-0": "Bound n1", "vm-gpu-1": "Pending NoCapacity", "other-gpu-0": "Attached n1"}, w.devices())
	w.stop("vm")
	assert.Equal(t, states{"vm-gpu-0": "Bound n1", "other-gpu-0": "Attached n1"}, w.devices())

	w.start("vm")
	w.stop("other")
	assert.Equal(t, states{"vm-gpu-1": "Attached n1"}, w.devices())
}

func TestAHeldVMThatNamesNoClassLetsGoOnlyOnceItRuns(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.editVM("vm", gpus("gpubert.io/h100"))
	w.store.Put(w.newVMI("vm"))
	w.after(time.Hour)
	require.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices())
	edit(w, acme, "vm", func(v *virtv1.VirtualMachineInstance) { v.Status.Phase = virtv1.Running })
	w.settle()
	assert.Empty(t, w.devices())
}

func TestAHeldVMThatTurnsToTheRawNameLetsGoOnlyIfThatFits(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.editVM("vm", gpus(rawName, rawName, rawName))
	w.start("vm")
	w.stop("vm")
	require.Equal(t, states{"vm-gpu-0": "Bound n1"}, w.devices())
	w.editVM("vm", gpus(rawName, rawName))
	w.start("vm")
	assert.Empty(t, w.devices())
	assert.Equal(t, "n1", w.nodeOf("vm"))
}

func TestAHeldVMStartsUnderALoweredBudgetAndAWithdrawnGrant(t *testing.T) {
	w := tenants(t, "acme total=1", "")
	w.node("n1", 0, offering(l40s, 1))
	w.run("vm", gpus(l40s), holding)
	w.stop("vm")
	w.budget(acme, "b0", v1alpha1.GPUBudgetSpec{Total: new(int32)})
	w.start("vm")
	assert.Equal(t, "n1", w.nodeOf("vm"))
}

const train = "device.gpuberth.io/train"

func TestADeviceIsHandedFromOneVMToTheNext(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.device(acme, "train", "h100", 2)
	w.run("a", gpus(train))
	w.run("filler", h100s(1))
	w.run("b", gpus(train))
	assert.Equal(t, "DeviceInUse: the GPUDevice train is attached to the VMI a; this VM starts when that one has ended", w.lastEvent("b"))
	assert.Equal(t, "Attached n1 DeviceInUse", w.devices()["train"])
	assert.Equal(t, []string{"gpuberth.io/in-use"}, w.getDevice("train").Finalizers)

	w.stop("a")
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("b"), w.nodeOf("filler")})
	assert.Equal(t, "b", w.getDevice("train").Status.AttachedTo.Name)

	w.store.Delete(w.getDevice("train"), w.now)
	w.settle()
	assert.Equal(t, "Attached n1", w.devices()["train"])
	w.stop("b")
	assert.Equal(t, states{"filler-gpu-0": "Attached n1"}, w.devices())
}

func attachedTo(v *virtv1.VirtualMachineInstance) func(*v1alpha1.GPUDevice) {
	return func(d *v1alpha1.GPUDevice) {
		d.Status = v1alpha1.GPUDeviceStatus{Phase: v1alpha1.PhaseAttached, NodeName: "n1", AttachedTo: &v1alpha1.Attachment{Name: v.Name, UID: v.UID}}
	}
}

func TestAnOlderVMITakesDevicesFromOneThatIsStillAtTheGate(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.device(acme, "x", "h100", 1)
	w.device(acme, "y", "h100", 1)
	for _, vm := range []string{"older", "younger"} {
		w.vm(vm, gpus("device.gpuberth.io/x", "device.gpuberth.io/y"))
		w.begin(vm)
	}
	edit(w, acme, "x", attachedTo(w.vmi("older")))
	edit(w, acme, "y", attachedTo(w.vmi("younger")))
	w.settle()
	assert.Equal(t, []string{"n1", ""}, []string{w.nodeOf("older"), w.nodeOf("younger")})
}

func TestAWaitingVMIKeepsNoPartOfItsDevices(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.device(acme, "train", "h100", 1)
	w.vm("vm", gpus(train, h100))
	w.begin("vm")
	edit(w, acme, "train", attachedTo(w.vmi("vm")))
	w.settle()
	assert.Equal(t, states{"train": "Bound n1 NoCapacity", "vm-gpu-0": "Pending NoCapacity"}, w.devices())
}

func TestAVMsDevicesAreBroughtOntoOneNode(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.node("n2", 4)
	w.device(acme, "x", "h100", 2, in(v1alpha1.PhaseBound, "n1"))
	w.device(acme, "y", "h100", 2, in(v1alpha1.PhaseBound, "n2"))
	w.run("vm", gpus("device.gpuberth.io/x", "device.gpuberth.io/y"))
	assert.Equal(t, states{"x": "Attached n2", "y": "Attached n2"}, w.devices())
}

func TestAHoldCoversGPUsAndNotCPU(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.runningPod("other", "hog", "n1", 0, cpus(64))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NoFit"}, w.devices())
	w.node("n2", 2)
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Attached n2"}, w.devices())
}

func TestAVMWhoseDeviceWasDeletedSaysSo(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 2)
	w.device(acme, "train", "h100", 2)
	w.vm("vm", gpus(train))
	w.begin("vm")
	w.store.Remove(w.getDevice("train"))
	w.device(acme, "train", "h100", 1)
	w.after(time.Minute)
	assert.Contains(t, w.lastEvent("vm"), "DeviceNotFound: the GPUDevice train, with 2 of class h100, has been deleted")

	w.store.Remove(w.getDevice("train"))
	w.device(acme, "train", "h100", 2)
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("vm"))
}

func TestARawPodGoesWhereItAlwaysCould(t *testing.T) {
	w := tenants(t, "acme", "")
	w.node("outside-the-class", 1, labelled("gpu", "other"))
	w.rawPod(acme, "pod", 0, func(p *corev1.Pod) { p.Spec.InitContainers = asking(corev1.ResourceList{rawName: units(1)}) })
	w.settle()
	assert.Equal(t, "outside-the-class", w.nodeOf("pod"))
}

func TestAVMStoppedAtAnyStepOfGrowingKeepsExactlyOneHold(t *testing.T) {
	for steps, want := range []string{"vm-gpu-0", "vm-gpu-0", "vm-gpu-1", "vm-gpu-1", "vm-gpu-1", "vm-gpu-1"} {
		w := tenants(t, "acme total=4", "")
		w.node("n1", 8)
		w.run("vm", h100s(2), holding)
		w.stop("vm")
		w.editVM("vm", h100s(4))
		w.begin("vm")
		for range steps {
			w.step()
		}
		w.restart()
		w.stop("vm")
		assert.Equal(t, states{want: "Bound n1"}, w.devices(), steps)
	}
}

func TestATenantsFinalizerKeepsNoUnits(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(4), holding)
	w.stop("vm")
	edit(w, acme, "vm-gpu-0", func(d *v1alpha1.GPUDevice) { d.Finalizers = append(d.Finalizers, "example.com/mine") })
	w.editVM("vm", h100s(3))
	w.start("vm")
	assert.Equal(t, states{"vm-gpu-0": "Pending Deleting", "vm-gpu-1": "Attached n1"}, w.devices())
	assert.Equal(t, "n1", w.nodeOf("vm"))
	assert.Equal(t, int64(1), w.UnitsOn("n1", "h100").Free)
}

func TestAResizeIsNoShortageForTheNeighbours(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.run("vm", h100s(2), holding)
	w.stop("vm")
	w.device(acme, "neighbour", "h100", 4)
	w.after(time.Minute)
	version := w.getDevice("neighbour").ResourceVersion
	w.editVM("vm", h100s(4))
	w.begin("vm")
	for len(w.step()) > 0 {
		w.now = w.now.Add(10 * time.Minute)
	}
	assert.Equal(t, "n1", w.nodeOf("vm"))
	assert.Equal(t, version, w.getDevice("neighbour").ResourceVersion)
}

func TestAVMThatWaitsForItsOwnOldPodNamesIt(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 4)
	w.run("vm", h100s(2), holding)
	w.store.Remove(w.vmi("vm"))
	w.start("vm")
	assert.Contains(t, w.lastEvent("vm"), "this VM starts when that VMI's pod launcher-vm-0001 has finished")
}
