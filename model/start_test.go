package model_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

// step makes one round of writes, and returns those to devices and pods.
func (w *world) step() []string {
	var writes []string
	for _, action := range w.Plan(w.now).Actions {
		w.store.Apply(action, w.now)
		if _, class := action.Object().(*v1alpha1.GPUClass); !class {
			writes = append(writes, fmt.Sprintf("%s %T", action.Verb, action.Object()))
		}
	}
	return writes
}

func TestAStartTakesThreeWritesEachAfterTheLastWasSeen(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.vm("vm", h100s(2))
	w.begin("vm")
	assert.Equal(t, [][]string{{"Create *v1alpha1.GPUDevice"}, {"UpdateStatus *v1alpha1.GPUDevice"}, {"Update *v1.Pod"}, nil},
		[][]string{w.step(), w.step(), w.step(), w.step()})

	w.after(time.Minute)
	assert.Equal(t, model.Plan{}, w.Plan(w.now.Add(time.Hour)))
	assert.Empty(t, w.rebuilt().Plan(w.now).Actions)
}

func TestARestartAtAnyStepLosesNothing(t *testing.T) {
	for steps := range 4 {
		w := tenants(t, "acme", "")
		w.node("n1", 8, offering(l40s, 1))
		w.vm("vm", gpus(h100, h100, l40s))
		w.begin("vm")
		for range steps {
			w.step()
		}
		w.restart()
		w.settle()
		assert.Equal(t, states{"vm-gpu-0": "Attached n1", "vm-gpu-1": "Attached n1"}, w.devices(), steps)
		assert.Equal(t, "n1", w.nodeOf("vm"), steps)
	}
}

func TestADecisionTakesAtOnceAndAReleaseFreesWhenSeen(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.settle()
	w.device(acme, "first", "h100", 1)
	bind := w.Plan(w.now).Actions[0] // Its fate stays unknown for now.
	w.device(acme, "second", "h100", 1)
	w.after(time.Hour)
	assert.Equal(t, states{"first": "", "second": "Pending NoCapacity"}, w.devices())
	assert.True(t, w.Outstanding(bind))

	// Somebody else's write gets in first. The decision stands.
	edit(w, acme, "first", func(d *v1alpha1.GPUDevice) { d.Labels = map[string]string{"a": "b"} })
	assert.False(t, w.Outstanding(bind))
	w.settle()
	assert.Equal(t, states{"first": "Bound n1", "second": "Pending NoCapacity"}, w.devices())
}

func TestAWaitingVMSaysWhyAndStartsWhenAnotherStops(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 3)
	w.run("first", h100s(2))
	w.run("second", h100s(2))
	w.run("third", h100s(2))
	const why = "NoCapacity: no room: needs, on one node, 2 of class h100 (1 free in all, at most 1 on one node); it goes ahead when enough units are freed or added"
	assert.Equal(t, why, w.lastEvent("second"))
	assert.Equal(t, why, whyNot(w.getDevice("second-gpu-0").Status.Conditions))
	assert.Equal(t, "VirtualMachine", w.warnings[0].Subject.Kind)

	w.warnings = nil
	w.after(21 * time.Minute)
	assert.Equal(t, why, w.lastEvent("second"), "the event is repeated before it expires")

	w.stop("first")
	assert.Equal(t, states{"second-gpu-0": "Attached n1", "third-gpu-0": "Pending NoCapacity"}, w.devices())
	w.stop("third")
	assert.Equal(t, states{"second-gpu-0": "Attached n1"}, w.devices())
}

func TestUnitsStayWithAVMIUntilItHasEnded(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.run("old", h100s(1))
	w.run("new", h100s(1))
	waiting := states{"old-gpu-0": "Attached n1", "new-gpu-0": "Pending NoCapacity"}

	w.store.Delete(w.getDevice("old-gpu-0"), w.now)
	edit(w, acme, "old", func(v *virtv1.VirtualMachineInstance) {
		v.Finalizers, v.DeletionTimestamp = []string{"kubevirt.io/x"}, &metav1.Time{Time: w.now}
	})
	w.after(time.Hour)
	assert.Equal(t, waiting, w.devices())

	w.store.Remove(w.vmi("old"))
	w.after(time.Hour)
	assert.Equal(t, waiting, w.devices(), "its pod has not finished")

	edit(w, acme, w.pods("old")[0].Name, func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })
	w.settle()
	assert.Equal(t, states{"new-gpu-0": "Attached n1"}, w.devices())
}

func TestATenantsDeviceIsNeverAdopted(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.device(acme, "vm-gpu-0", "h100", 1)
	w.run("vm", h100s(1))
	assert.Equal(t, states{"vm-gpu-0": "Bound n1", "vm-gpu-1": "Attached n1"}, w.devices())
}

func TestATenantsDeviceThatTakesTheNameFirstIsNotAdoptedEither(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.settle()
	w.vm("vm", h100s(1))
	w.begin("vm")
	create := w.Plan(w.now).Actions[0]
	w.device(acme, "vm-gpu-0", "h100", 1)
	require.False(t, w.store.Apply(create, w.now))
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Bound n1", "vm-gpu-1": "Attached n1"}, w.devices())
}

func TestACreationThatIsNeverSeenIsRepeated(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.settle()
	w.vm("vm", h100s(1))
	w.begin("vm")
	require.Equal(t, model.Create, w.Plan(w.now).Actions[0].Verb)
	w.after(time.Minute)
	assert.Equal(t, "n1", w.nodeOf("vm"))
}

func TestThePinIsAddedToEveryTermThatCanMatch(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.vm("vm", h100s(1))
	has := []corev1.NodeSelectorRequirement{{Key: "gpu", Operator: "Exists"}}
	w.start("vm", func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: has}, {}, {MatchExpressions: has}},
		}}}
	})
	pin := []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{"n1"}}}
	spec := w.pods("vm")[0].Spec
	assert.Empty(t, spec.SchedulingGates)
	assert.Equal(t, []corev1.NodeSelectorTerm{{MatchExpressions: has, MatchFields: pin}, {}, {MatchExpressions: has, MatchFields: pin}},
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms)
}

func cpus(n int) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests["cpu"] = units(n) }
}

func TestVMsThatStartTogetherCountEachOthersCPU(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.node("n2", 8)
	for _, vm := range []string{"a", "b", "c"} {
		w.vm(vm, h100s(1))
		w.begin(vm, cpus(40))
	}
	w.settle()
	assert.Equal(t, states{"a-gpu-0": "Attached n1", "b-gpu-0": "Attached n2", "c-gpu-0": "Pending NoFit"}, w.devices())
	assert.Contains(t, w.lastEvent("c"), "on 2 nodes, insufficient cpu (the pod asks for 40)")
	w.stop("b")
	assert.Equal(t, "n2", w.nodeOf("c"))
}

func TestAPodWithoutDevicesTakesRoomWhileItIsOnANode(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.runningPod("b", "server", "", 0, func(p *corev1.Pod) { p.Spec.Containers = asking(corev1.ResourceList{corev1.ResourceCPU: units(1000)}) })
	for _, gives := range []func(){
		func() { edit(w, "b", "server", func(p *corev1.Pod) { p.Spec.Containers = asking(nil) }) },
		func() { edit(w, "b", "server", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }) },
	} {
		edit(w, "b", "server", func(p *corev1.Pod) {
			p.Spec.NodeName, p.Spec.Containers = "n1", asking(corev1.ResourceList{corev1.ResourceCPU: units(1000)})
		})
		w.run("a/vm", h100s(1))
		assert.Contains(t, w.lastEvent("a/vm"), "NoFit")
		gives()
		w.settle()
		assert.Equal(t, "n1", w.nodeOf("a/vm"))
		w.stop("a/vm")
	}
}

func TestAVMsOwnTolerationOpensATaintedNode(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8, tainted("dedicated", "NoSchedule"))
	w.run("plain", h100s(1))
	w.vm("tolerant", h100s(1))
	w.start("tolerant", func(p *corev1.Pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: "Exists"}}
	})
	assert.Equal(t, states{"plain-gpu-0": "Pending NoFit", "tolerant-gpu-0": "Attached n1"}, w.devices())

	// A toleration that the class gains later reaches a pod that is already waiting.
	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.Tolerations = []v1alpha1.Toleration{{Operator: "Exists"}} })
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("plain"))
	assert.Equal(t, []corev1.Toleration{{Operator: "Exists"}}, w.pods("plain")[0].Spec.Tolerations)
}

func TestTheTemporaryPodAndTheLauncherShareOneAttachment(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.run("vm", h100s(1))
	temporary := w.pods("vm")[0]
	w.run("rival", h100s(1))
	w.launch("vm")
	w.settle()
	assert.Empty(t, w.nodeOf("vm"))
	assert.Contains(t, w.lastEvent("vm"), "DeviceInUse: another pod of this VMI")

	w.store.Remove(temporary)
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("vm"))
	assert.Equal(t, states{"vm-gpu-0": "Attached n1", "rival-gpu-0": "Pending NoCapacity"}, w.devices())
}

func TestAnotherGateIsLiftedFirst(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 1)
	w.rawPod(acme, "pod", 1, func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}} })
	w.settle()
	assert.Contains(t, w.lastEvent("pod"), "example.com/queue")
	edit(w, acme, "pod", func(p *corev1.Pod) { p.Spec.SchedulingGates = p.Spec.SchedulingGates[1:] })
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("pod"))
}

func TestAPodWhoseClassHasGoneIsLetThroughUnpinned(t *testing.T) {
	w := newWorld(t)
	w.rawPod(acme, "pod", 1)
	w.settle()
	w.store.Delete(w.getClass("h100"), w.now)
	w.settle()
	assert.Empty(t, w.pods("pod")[0].Spec.SchedulingGates)
	assert.Nil(t, w.pods("pod")[0].Spec.Affinity)
}

func (w *world) schedulerRefuses(vm string) {
	edit(w, acme, w.pods(vm)[0].Name, func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: "PodScheduled", Status: "False", Reason: "Unschedulable", Message: "too many volumes"}}
	})
}

func TestAPodThatTheSchedulerRefusesIsDeletedAndItsNodeAvoided(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.node("n2", 8)
	w.run("vm", h100s(1), holding)
	w.schedulerRefuses("vm")
	w.after(59 * time.Second)
	require.Len(t, w.pods("vm"), 1)
	w.after(time.Second)
	assert.Empty(t, w.pods("vm"))
	assert.Contains(t, w.lastEvent("vm"), "too many volumes")

	w.stop("vm")
	w.start("vm")
	assert.Equal(t, "n2", w.nodeOf("vm"))
}

func TestAVMThatWouldStayDownKeepsItsRefusedPod(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.run("vm", h100s(1))
	edit(w, acme, "vm", func(m *virtv1.VirtualMachine) { m.Spec.RunStrategy = ptr.To(virtv1.RunStrategyManual) })
	w.schedulerRefuses("vm")
	w.after(time.Hour)
	assert.Len(t, w.pods("vm"), 1)
	assert.Contains(t, w.lastEvent("vm"), "too many volumes")
	assert.Equal(t, states{"vm-gpu-0": "Attached n1 NoFit"}, w.devices())
}

func TestAClaimThatAppearsWakesItsVM(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.vm("vm", h100s(1))
	w.start("vm", func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "root"}}}}
	})
	assert.Contains(t, w.lastEvent("vm"), "the volume claim root does not exist")
	w.store.Put(&corev1.PersistentVolume{ObjectMeta: w.meta("", "pv")})
	w.store.Put(&corev1.PersistentVolumeClaim{ObjectMeta: w.meta(acme, "root"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}})
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("vm"))
	assert.Len(t, store.List[*v1alpha1.GPUDevice](w.store), 1)
}

func TestAPinnedPodThatNoSchedulerLooksAtSaysSo(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.vm("vm", h100s(1))
	w.start("vm", func(p *corev1.Pod) { p.Spec.SchedulerName = "misspelt" })
	w.after(time.Minute)
	assert.Contains(t, w.lastEvent("vm"), `pinned to node n1, and the scheduler "misspelt" has not placed it`)

	edit(w, acme, w.pods("vm")[0].Name, func(p *corev1.Pod) { p.Spec.NodeName = "n1" })
	w.settle()
	assert.Equal(t, states{"vm-gpu-0": "Attached n1"}, w.devices())
}
