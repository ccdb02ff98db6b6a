package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/gpuberth/gpuberth/model"
)

const icelake = virtv1.CPUModelLabel + "Icelake"

// stoppedWith leaves the held VM "vm" stopped, after a run with a launcher that is changed so.
func (w *world) stoppedWith(count int, changes ...func(*corev1.Pod)) {
	w.vm("vm", h100s(count), holding)
	w.start("vm", changes...)
	w.stop("vm")
}

func requesting(name corev1.ResourceName, amount string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests[name] = resource.MustParse(amount) }
}

func TestAnIdleHoldKeepsItsVMsRoom(t *testing.T) {
	for _, c := range []struct {
		name                 corev1.ResourceName
		needs, waits, starts string
	}{{"cpu", "16", "56", "40"}, {"memory", "256Gi", "800Gi", "768Gi"}, {"hugepages-1Gi", "32Gi", "40Gi", "32Gi"}} {
		w := newWorld(t)
		w.node("n1", 8, offering("hugepages-1Gi", 64<<30))
		w.stoppedWith(4, requesting(c.name, c.needs))
		w.restart()
		w.vm("other/large", h100s(1))
		w.start("other/large", requesting(c.name, c.waits))
		w.rawPod("other", "raw", 1, requesting(c.name, c.waits))
		w.vm("other/small", h100s(1))
		w.start("other/small", requesting(c.name, c.starts))
		assert.Contains(t, w.lastEvent("other/large"), "NoFit: ", c.name)
		assert.Empty(t, w.nodeOf("other/raw"), c.name)
		assert.Equal(t, "n1", w.nodeOf("other/small"), c.name)
		w.start("vm", requesting(c.name, c.needs))
		assert.Equal(t, "n1", w.nodeOf("vm"), c.name)
	}
}

func TestWhoWaitsForAHoldsRoomIsToldSoAndStartsWhenItGoes(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.stoppedWith(4, cpus(16))
	w.vm("other/large", h100s(1))
	w.start("other/large", cpus(56))
	assert.Contains(t, w.lastEvent("other/large"), "insufficient cpu beside what idle holds keep for their VMs (it asks for 56)")
	w.editVM("vm", func(t *template) { t.Spec.Domain.Resources.Requests = corev1.ResourceList{"cpu": units(4)} })
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("other/large"))
}

func TestAHoldKeepsNoMoreThanItsShare(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.stoppedWith(1, cpus(60))
	w.vm("other/too-large", h100s(1))
	w.start("other/too-large", cpus(57))
	w.vm("other/small", h100s(1))
	w.start("other/small", cpus(50))
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NoFit", "too-large-gpu-0": "Pending NoFit", "small-gpu-0": "Attached n1"}, w.devices())
}

func TestABorrowerMayUseAHoldsRoom(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.stoppedWith(4, cpus(32))
	w.vm("other/borrower", h100s(1), preemptible)
	w.start("other/borrower", cpus(60))
	w.after(time.Minute)
	assert.Equal(t, states{"vm-gpu-0": "Bound n1", "borrower-gpu-0": "Attached n1"}, w.devices())
	w.start("vm", cpus(32))
	assert.Equal(t, []string{"borrower"}, w.evicted())
}

func TestAHoldWhoseRoomIsTakenMovesOrSaysSoAtOnce(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.stoppedWith(4, cpus(16))
	w.node("n2", 8)
	w.runningPod("web", "on-n2", "n2", 0, cpus(60))
	w.runningPod("web", "on-n1", "n1", 0, cpus(56))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n1 NoFit"}, w.devices())
	assert.Contains(t, whyNot(w.getDevice("vm-gpu-0").Status.Conditions), "the VM needs 16 of cpu, other pods leave 8")
	assert.Equal(t, map[model.Holding]int64{{Namespace: acme, Class: "h100", State: "held"}: 4}, w.Census().Unstartable)
	version := w.getDevice("vm-gpu-0").ResourceVersion
	w.restart()
	w.settle()
	assert.Equal(t, version, w.getDevice("vm-gpu-0").ResourceVersion, "a new leader has nothing to add")

	w.removePods("web/on-n2")
	w.after(10 * time.Second)
	assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices())
}

func TestOfTwoHoldsWithRoomForOneTheOlderStarts(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	for _, vm := range []string{"older", "newer"} {
		w.vm(vm, h100s(4), holding)
		w.start(vm, cpus(16))
		w.stop(vm)
	}
	w.runningPod("web", "web", "n1", 0, cpus(44))
	w.settle()
	assert.Equal(t, states{"older-gpu-0": "Bound n1", "newer-gpu-0": "Bound n1 NoFit"}, w.devices())
	w.start("older", cpus(16))
	assert.Equal(t, "n1", w.nodeOf("older"))
}

func TestAHoldMovesOnlyToWhereItsVMCanStart(t *testing.T) {
	byModel := func(t *template) { t.Spec.Domain.CPU = &virtv1.CPU{Model: "Icelake"} }
	for name, c := range map[string]struct {
		hold func(*world)
		mend func(*corev1.Node)
	}{
		"its last launcher's selector": {func(w *world) {
			w.stoppedWith(2, func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{icelake: "true"} })
		}, labelled(icelake, "true")},
		"its last launcher's requests": {func(w *world) { w.stoppedWith(2, requesting("example.com/nic", "1")) }, offering("example.com/nic", 1)},
		"the CPU model of a VM that has never run": {func(w *world) {
			w.vm("vm", gpus("device.gpuberth.io/vm-gpu-0"), byModel)
			w.device(acme, "vm-gpu-0", "h100", 2)
		}, labelled(icelake, "true")},
		"the CPU model of a VM that has been edited": {func(w *world) {
			w.stoppedWith(2)
			w.editVM("vm", byModel)
		}, labelled(icelake, "true")},
		"an instance type that comes later": {func(w *world) {
			w.stoppedWith(2)
			edit(w, acme, "vm", func(m *virtv1.VirtualMachine) { m.Spec.Instancetype = &virtv1.InstancetypeMatcher{Name: "large"} })
			large := &instancetypev1.VirtualMachineClusterInstancetype{ObjectMeta: w.meta("", "large")}
			large.Spec.CPU.Guest, large.Spec.Memory.Guest = 1, resource.MustParse("512Gi")
			w.store.Put(large)
		}, offering("memory", 1<<40)},
	} {
		w := newWorld(t)
		w.node("n1", 8, labelled(icelake, "true"), offering("example.com/nic", 1))
		c.hold(w)
		w.settle()
		w.node("n2", 8, offering("memory", 256<<30))
		w.restart()
		w.editNode("n1", cordoned(true))
		w.after(time.Hour)
		assert.Equal(t, states{"vm-gpu-0": "Bound n1 NodeCordoned"}, w.devices(), name)
		w.editNode("n2", c.mend)
		w.settle()
		assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices(), name)
	}
}

func TestAHoldMovesOnlyToANodeWithVirtHandler(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.device(acme, "hold", "h100", 2)
	w.settle()
	w.node("n2", 8, func(n *corev1.Node) { delete(n.Labels, virtv1.NodeSchedulable) })
	w.editNode("n1", cordoned(true))
	w.after(time.Hour)
	assert.Equal(t, states{"hold": "Bound n1 NodeCordoned"}, w.devices())
	w.editNode("n2", labelled(virtv1.NodeSchedulable, "true"))
	w.settle()
	assert.Equal(t, states{"hold": "Bound n2"}, w.devices())
}

func TestAnEditFreesAHoldOfItsLastLaunchersNeeds(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8, labelled(icelake, "true"))
	w.stoppedWith(2, func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{icelake: "true"} })
	w.node("n2", 8)
	w.editVM("vm", onNode("n2"))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n2"}, w.devices())
}

func TestAnOrderBindsWhereItsVMCanStart(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.node("n2", 8)
	w.vm("vm", gpus("device.gpuberth.io/x"), onNode("n2"))
	w.device(acme, "x", "h100", 2)
	assert.Equal(t, []string{"UpdateStatus *v1alpha1.GPUDevice"}, w.step())
	assert.Equal(t, states{"x": "Bound n2"}, w.devices())
}

func TestDevicesThatMoveTogetherGoOnlyWhereEachOfTheirVMsCanStart(t *testing.T) {
	for name, needs := range map[string]func(*corev1.Pod){
		"a label": func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{icelake: "true"} }, "CPU": cpus(40),
	} {
		w := newWorld(t)
		w.node("n1", 8, labelled(icelake, "true"))
		w.device(acme, "a", "h100", 4)
		w.device(acme, "b", "h100", 4)
		w.vm("both", gpus("device.gpuberth.io/a", "device.gpuberth.io/b"))
		w.start("both", cpus(32))
		w.stop("both")
		w.vm("one", gpus("device.gpuberth.io/b"))
		w.start("one", needs)
		w.stop("one")
		w.node("n2", 8)
		w.node("n3", 8)
		w.editNode("n1", labelled(icelake, "false"))
		for range 10 {
			w.step()
		}
		assert.Empty(t, w.step(), name)
		assert.Equal(t, "n1", w.getDevice("b").Status.NodeName, name)
	}
}

func TestADeviceThatSeveralVMsNameGoesByWhatTheyAllNeed(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8, labelled(icelake, "true"))
	for _, vm := range []string{"a", "b"} {
		w.vm(vm, gpus("device.gpuberth.io/x"), onNode(vm), func(t *template) { t.Spec.Domain.CPU = &virtv1.CPU{Model: "Icelake"} })
	}
	w.device(acme, "x", "h100", 2)
	w.settle()
	w.node("n2", 8)
	w.editNode("n1", cordoned(true))
	w.settle()
	assert.Equal(t, states{"x": "Bound n1 NodeCordoned"}, w.devices())
	w.node("n3", 8, labelled(icelake, "true"))
	w.settle()
	assert.Equal(t, states{"x": "Bound n3"}, w.devices())
}

func TestAHoldFollowsItsVMsVolume(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.node("n2", 8)
	w.vm("vm", gpus("device.gpuberth.io/x"), func(t *template) {
		t.Spec.Volumes = []virtv1.Volume{{Name: "disk", VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: "disk"}}}}
	})
	w.device(acme, "x", "h100", 2)
	w.after(time.Minute)
	assert.Equal(t, states{"x": "Bound n1"}, w.devices())
	onN2 := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{"n2"}}
	w.store.Put(&corev1.PersistentVolume{ObjectMeta: w.meta("", "local"), Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{
		Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{onN2}}}},
	}}})
	w.store.Put(&corev1.PersistentVolumeClaim{ObjectMeta: w.meta(acme, "disk"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "local"}})
	w.settle()
	assert.Equal(t, states{"x": "Bound n2"}, w.devices())
}

func TestAVMEarmarksNoNodeWhoseRoomHoldsKeep(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.stoppedWith(4, cpus(32))
	w.vm("other/large", h100s(4))
	w.start("other/large", cpus(40))
	w.after(time.Hour)
	assert.Empty(t, w.earmarks())
}
