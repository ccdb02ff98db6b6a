package nodes

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/naming"
)

// State is what has become of a unit.
type State string

// The states of particular units.
const (
	InUse    State = "InUse"
	Cordoned State = "Cordoned"
	Faulty   State = "Faulty"
	// Unmatched units are usable, and no class matches them.
	Unmatched State = "Unmatched"
	// Inactive functions are not counted; see live.Inactive.
	Inactive State = "Inactive"
	// Idle units are counted as one of the states below.
	Idle State = "Idle"
)

// The states that are only counts.
const (
	Held State = "Held"
	Free State = "Free"
	// Unavailable units are neither held nor to be had, as on a cordoned node.
	Unavailable State = "Unavailable"
)

func stateOf(node *v1alpha1.GPUNode, u *v1alpha1.Unit) State {
	switch {
	case live.Inactive(u):
		return Inactive
	case live.Cordoned(node, u):
		return Cordoned
	case u.UsedBy != nil && (u.Healthy || u.Reason == "InUseElsewhere"):
		return InUse
	case !u.Healthy:
		return Faulty
	case u.Class == "":
		return Unmatched
	}
	return Idle
}

// foreignUnits stands in for another device plugin's units, of which only the number is known.
func (s *site) foreignUnits(resource corev1.ResourceName) (units []Unit) {
	for _, key := range slices.SortedFunc(maps.Keys(s.pods), func(a, b types.NamespacedName) int { return strings.Compare(a.String(), b.String()) }) {
		if pod := s.pods[key]; pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			count := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[resource]
			units = append(units, slices.Repeat([]Unit{{State: InUse, UsedBy: s.user(key)}}, int(count.Value()))...)
		}
	}
	idle := max(int(live.Allocatable(s.node, resource))-len(units), 0)
	return append(units, slices.Repeat([]Unit{{State: Idle}}, idle)...)
}

// divide counts a class's units, given how many the model says are free.
func (s *site) divide(name string, units []Unit, free int64) Class {
	class := Class{Name: name, Units: units, Holds: s.holds(name, units), Counts: map[State]int64{}}
	var idle, wanted int64
	for _, u := range units {
		if u.State == Idle {
			idle++
		} else if u.State != Inactive {
			class.Counts[u.State]++
		}
	}
	for _, hold := range class.Holds {
		wanted += hold.Count
	}
	class.Counts[Held] = min(wanted, idle)
	class.Counts[Free] = min(free, idle-class.Counts[Held])
	class.Counts[Unavailable] = idle - class.Counts[Held] - class.Counts[Free]
	for _, look := range looks {
		class.Counts[look.state] += 0 // Programs get every key.
	}
	if wanted > idle {
		class.Message = fmt.Sprintf("devices hold %s, and only %d can be given; `kubectl gpuberth plan --at +10m` shows what will move", display.Count(wanted, "idle unit"), idle)
	} else if class.Counts[Unavailable] > 0 {
		class.Message = s.whyUnavailable(units)
	}
	return class
}

// holds returns what each device has beyond the units that its VM has taken up.
func (s *site) holds(class string, units []Unit) []Hold {
	taken := map[types.NamespacedName]int64{}
	for _, u := range units {
		if u.UsedBy != nil {
			taken[types.NamespacedName{Namespace: u.UsedBy.Namespace, Name: u.UsedBy.VM}]++
		}
	}
	holds := []Hold{}
	for _, d := range s.devices {
		if d.Spec.ClassName != class {
			continue
		}
		hold := Hold{Namespace: d.Namespace, Device: d.Name, Count: int64(ptr.Deref(d.Spec.Count, 1))}
		if to := d.Status.AttachedTo; to != nil {
			vm := types.NamespacedName{Namespace: d.Namespace, Name: to.Name}
			used := min(taken[vm], hold.Count)
			taken[vm], hold.Count, hold.VM = taken[vm]-used, hold.Count-used, to.Name
		} else if owner := metav1.GetControllerOf(d); owner != nil && d.Labels[naming.TemplateLabel] == "true" {
			hold.VM = owner.Name
		}
		if hold.Count > 0 {
			holds = append(holds, hold)
		}
	}
	return holds
}

func (s *site) whyUnavailable(units []Unit) string {
	if status := s.status(); status != ready {
		return "the node is " + status
	}
	var causes []string
	if slices.ContainsFunc(units, func(u Unit) bool { return u.UsedBy != nil && u.State != InUse }) {
		causes = append(causes, "a VM runs on a unit that is out of service, and the scheduler counts it against the others")
	}
	for _, taint := range s.node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule {
			causes = append(causes, "the node has the taint "+taint.ToString())
		}
	}
	return cmp.Or(strings.Join(causes, "; "), "kubelet does not offer them, or a pod is about to take them; if this lasts, run `kubectl gpuberth doctor`")
}
