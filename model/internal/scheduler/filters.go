package scheduler

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/placement"
	"github.com/gpuberth/gpuberth/model/internal/preemption"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/wake"
)

// avoided keeps a VM off the nodes that have lately refused its pods.
func avoided(v *state.View, p *state.Pod, now time.Time) placement.Filter {
	vm := v.VMs.OfPod(p)
	return func(n *state.Node) *placement.FilterReason {
		if vm == nil {
			return nil
		}
		cause, until := "kube-scheduler refused this VM's last pod", vm.Avoids.UnschedulableUntil(n.Name)
		if !now.Before(until) {
			rejection := vm.Avoids.RejectionOn(n.Name, p)
			cause, until = rejection.Cause, rejection.Until
		}
		if !now.Before(until) {
			return nil
		}
		return &placement.FilterReason{Message: cause + ", so it is avoided until " + refusal.Time(until), RetryAt: until}
	}
}

// keptForLostDevices keeps raw-name pods off units that devices have lost only because
// two classes on their name conflict. That is a mistake which is soon mended.
func keptForLostDevices(v *state.View, r *placement.Request) placement.Filter {
	return func(n *state.Node) *placement.FilterReason {
		for _, c := range n.Conflicts {
			if !c.SharesName() || r.Raw[c.Class.Resource] == 0 {
				continue
			}
			for d := range v.Devices.OnNode[n.Name] {
				if d.Class == c.Class && d.Target().Phase == v1alpha1.PhaseLost {
					return &placement.FilterReason{
						Message: "its units are kept for Lost devices until the conflict between two classes there is mended",
						WakeOn:  []wake.Key{wake.On(wake.Node, n.Name)},
					}
				}
			}
		}
		return nil
	}
}

func affinityToVictim(v *state.View, r *placement.Request, podFit *placement.PodFit) placement.Filter {
	return func(n *state.Node) *placement.FilterReason {
		if preemption.Possible(v, r, podFit, n) {
			return nil
		}
		return placement.Because("the pod's affinity is to a preemptible VM that would have to make room for it")
	}
}

// runsStopped keeps a stopped VM's devices off the nodes where it could not start. A hold there would be worth nothing.
func runsStopped(v *state.View, vm *state.VM, current string) placement.Filter {
	required := nodeaffinity.NewRequiredNodeAffinity(vm.NodeSelector, &corev1.Affinity{NodeAffinity: vm.NodeAffinity})
	return func(n *state.Node) *placement.FilterReason {
		switch match, _ := required.Match(n.Object); {
		case n.Name == current: // It is no worse off there than it was.
		case !match:
			return placement.Because("the VM's node selector or node affinity does not match")
		case n.Object.Labels[virtv1.NodeSchedulable] == "false":
			return placement.Because("KubeVirt does not schedule VMs there")
		case slices.ContainsFunc(vm.VolumeClaims, func(claim object.Key) bool { return v.Cluster.OutOfReach(claim, n.Node) }):
			return placement.Because("one of the VM's volumes is out of reach")
		}
		return nil
	}
}
