package plan

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const acme, dev, bolt = "tenant-acme", "tenant-acme-dev", "tenant-bolt"

func TestPlanEqualsWhatTheBinderDoes(t *testing.T) {
	r := use(t)
	held, busy := rig.VM(acme, "held", rig.Class("h100", 2), rig.Hold()), rig.VM(bolt, "busy", rig.Class("h100", 1), rig.CPU("60"))
	r.Create(rig.Budget(acme, v1alpha1.GPUBudgetSpec{Total: ptr.To[int32](6)}), held, busy)
	r.Running(held)
	r.Running(busy)
	r.StopVM(held)
	r.DeviceIn(acme, "held-gpu-0", v1alpha1.PhaseBound)

	// They are created in the order of their names, so their ages rank them as their names do.
	typo := rig.VM(bolt, "z-typo", rig.Class("h10", 1))
	orders := []client.Object{
		rig.Device(acme, "a-order", "h100", 3),
		rig.VM(acme, "b-named", rig.NamedDevice("a-order")),
		rig.Device(dev, "a-over-budget", "h100", 2),
		rig.VM(dev, "b-over-budget", rig.Class("h100", 2)),
		rig.VM(bolt, "a-needs-cpu", rig.Class("h100", 1), rig.CPU("10")),
		rig.VM(bolt, "b-too-large", rig.Class("h100", 8)),
		rig.VM(bolt, "c-misplaced", rig.Class("t4-4q", 1), rig.OnNode("gpu-3")),
		rig.VM(bolt, "d-desktop", rig.Class("l40s-24q", 1)),
		rig.VMI(bolt, "e-bare", rig.Class("h100", 2)),
		rig.Device(bolt, "f-unknown", "a100", 1),
		typo,
	}
	var planned answer
	r.withoutLeader(func() {
		beforehand, stderr := r.plan("-f", r.dump("yaml", everything), "-f", r.manifest(orders...))
		for _, order := range orders {
			r.Create(order)
			if _, isDevice := order.(*v1alpha1.GPUDevice); !isDevice && order != typo {
				r.Launcher(order)
			}
		}
		_, message, found := strings.Cut(r.Refusal(typo), "ClassNotFound: ")
		require.True(t, found)
		planned, _ = r.planEveryWay()
		require.Equal(t, planned, beforehand)
		assert.Contains(t, stderr, "refused: vmi/z-typo in tenant-bolt: ClassNotFound: "+message)
	})
	require.Equal(t, []string{
		"tenant-acme/a-order Attached gpu-1",
		"tenant-acme/held-gpu-0 Bound gpu-1",
		"tenant-acme-dev/a-over-budget Pending OverBudget",
		"tenant-acme-dev/b-over-budget-gpu-0 Pending OverBudget",
		"tenant-bolt/a-needs-cpu-gpu-0 Attached gpu-2",
		"tenant-bolt/b-too-large-gpu-0 Pending NoCapacity",
		"tenant-bolt/busy-gpu-0 Attached gpu-1",
		"tenant-bolt/c-misplaced-gpu-0 Pending NoFit",
		"tenant-bolt/d-desktop-gpu-0 Attached gpu-3",
		"tenant-bolt/e-bare-gpu-0 Attached gpu-1",
		"tenant-bolt/f-unknown Pending ClassNotFound",
	}, planned.brief())
	r.comesTrue(planned)
	assert.Equal(t, "gpu-2", r.Running(orders[4]).Status.NodeName)

	// A dump that leaves out whole kinds frees nothing, and says what it lacks.
	for _, kinds := range []string{"gpuberth,nodes,pods", "gpuberth,nodes,vm", "gpuberth,nodes"} {
		partial, stderr := r.plan("-f", r.dump("yaml", kinds))
		assert.Equal(t, planned.Classes[0], partial.Classes[0], kinds)
		assert.Len(t, partial.Devices, len(planned.Devices), kinds)
		assert.Contains(t, stderr, "these VMIs are not in the input", kinds)
	}
}

func TestDrainEqualsWhatTheBinderDoes(t *testing.T) {
	r := use(t)
	machines := []*virtv1.VirtualMachine{
		rig.VM(acme, "held", rig.Class("h100", 2), rig.Hold()),
		rig.VM(acme, "small", rig.Class("h100", 1)),
		rig.VM(acme, "wide", rig.Class("h100", 4)),
	}
	for _, machine := range machines {
		r.Create(machine)
		r.Running(machine)
	}
	r.Create(rig.Device(bolt, "idle", "h100", 1))
	r.DeviceIn(bolt, "idle", v1alpha1.PhaseBound)
	r.Create(rig.Device(bolt, "other", "h100", 2))
	r.DeviceIn(bolt, "other", v1alpha1.PhaseBound)

	planned, _ := r.planEveryWay("--drain", "gpu-1")
	require.Equal(t, []string{
		"tenant-acme/held-gpu-0 Attached gpu-2", "tenant-acme/small-gpu-0 Attached gpu-2", "tenant-acme/wide-gpu-0 Pending NoCapacity",
		"tenant-bolt/idle Bound gpu-2", "tenant-bolt/other Bound gpu-2",
		"evict tenant-acme/held", "evict tenant-acme/small", "evict tenant-acme/wide",
	}, planned.brief())

	r.EditNode("gpu-1", func(node *corev1.Node) { node.Spec.Unschedulable = true })
	for _, machine := range machines {
		r.StopVM(machine)
	}
	r.Gone(rig.Device(acme, "small-gpu-0", "", 0))
	r.Gone(rig.Device(acme, "wide-gpu-0", "", 0))
	for _, machine := range machines[:2] {
		r.StartVM(machine)
		r.Running(machine)
	}
	r.StartVM(machines[2])
	r.comesTrue(planned)
}

func TestPlanAtALaterTimeEqualsWhatTheBinderDoes(t *testing.T) {
	r := use(t)
	stranded := rig.VM(acme, "stranded", rig.Class("h100", 1))
	r.Create(stranded)
	r.Running(stranded)
	r.Create(rig.Device(acme, "idle", "h100", 2), rig.Device(acme, "vgpu", "t4-4q", 1))
	r.DeviceIn(acme, "idle", v1alpha1.PhaseBound)
	r.DeviceIn(acme, "vgpu", v1alpha1.PhaseBound)
	r.RestartBinders("--loss-grace=1h")
	r.Must(r.Node("gpu-1").CutOff(t.Context()))
	r.Must(r.Node("gpu-4").CutOff(t.Context()))

	now, _ := r.planEveryWay("--loss-grace=1h")
	require.Equal(t, []string{
		"tenant-acme/idle Bound gpu-1 NodeNotReady", "tenant-acme/stranded-gpu-0 Attached gpu-1 NodeNotReady", "tenant-acme/vgpu Bound gpu-4 NodeNotReady",
	}, now.brief())
	r.comesTrue(now)

	later, _ := r.planEveryWay("--loss-grace=1h", "--at=+1h")
	require.Equal(t, []string{
		"tenant-acme/idle Bound gpu-2", "tenant-acme/stranded-gpu-0 Lost gpu-1 NodeUnavailable", "tenant-acme/vgpu Lost gpu-4 NoCapacity",
	}, later.brief())
	r.RestartBinders("--loss-grace=0s")
	r.comesTrue(later)
}

func TestLivePlanWithKubectlsFlags(t *testing.T) {
	r := use(t)
	r.Create(rig.Device(acme, "mine", "h100", 1), rig.Device(bolt, "theirs", "h100", 1))
	narrow, _ := r.plan("--kubeconfig", r.Kubeconfig, "-n", bolt)
	assert.Equal(t, []string{"tenant-bolt/theirs Bound gpu-1"}, narrow.brief())
	assert.Equal(t, class{"h100", 14, 8}, narrow.Classes[0])

	tenant := filepath.Join(t.TempDir(), "kubeconfig")
	r.Must(cluster.WriteKubeconfig(tenant, r.TenantConfig(acme)))
	for _, flags := range [][]string{{"--kubeconfig", tenant}, {"--kubeconfig", r.Kubeconfig, "--as", "admin-of-" + acme}} {
		stdout, stderr, err := r.run(append([]string{"gpuberth", "plan"}, flags...)...)
		require.Error(t, err)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, "a plan needs the right to list each Namespace in the whole cluster")
	}
}
