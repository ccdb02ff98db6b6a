package model

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// maxRound keeps a window's status small. The rest go in later rounds.
const maxRound = 2000

// disruption is a VM's say in how fast a closing window evicts its group.
type disruption struct {
	group                        string
	maxUnavailable, minAvailable amount
}

// amount is a number of VMs, or a percentage of them. The zero value is none given.
type amount struct {
	given, percent bool
	value          int
}

// amountIn gives none, and an error, for a value that is neither.
func amountIn(annotations map[string]string, name string) (amount, error) {
	text, given := annotations[name]
	if !given {
		return amount{}, nil
	}
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 31)
	if err != nil || percent && value > 100 {
		return amount{}, errors.New("a number of VMs or a percentage, such as \"2\" or \"30%\"")
	}
	return amount{true, percent, int(value)}, nil
}

// of rounds up.
func (a amount) of(total int) int {
	if a.percent {
		return (a.value*total + 99) / 100
	}
	return a.value
}

func disruptionIn(annotations map[string]string) disruption {
	d := disruption{group: strings.TrimSpace(annotations[naming.DisruptionGroupAnnotation])}
	// CheckVM warns of a bad value.
	d.maxUnavailable, _ = amountIn(annotations, naming.MaxUnavailableAnnotation)
	d.minAvailable, _ = amountIn(annotations, naming.MinAvailableAnnotation)
	return d
}

func (d disruption) groupIn(namespace string) key {
	return key{Namespace: namespace, Name: d.group}
}

// pickRound returns the first of some borrowers that their groups can spare. A VM with no group is one by itself.
func (c *cycle) pickRound(borrowers []*vmi) []types.UID {
	// A group's allowance spans all windows, and their rounds may not have been carried out, or stored, yet.
	doomed := sets.Set[types.UID]{}
	for _, w := range c.windows {
		round := w.obj.Status.Round
		if w.busy() {
			round = w.action.After.(*v1alpha1.GPUWindow).Status.Round // A window is sent no other write.
		}
		if round != nil && c.now.Before(round.At.Add(w.period())) {
			doomed.Insert(round.VMIs...)
		}
	}
	var picked []types.UID
	left := map[key]int{}
	for _, v := range borrowers {
		group := v.disruption.groupIn(v.key.Namespace)
		if _, known := left[group]; !known || group.Name == "" {
			left[group] = c.allowance(v, doomed)
		}
		if left[group] > 0 && !doomed.Has(v.uid) && len(picked) < maxRound {
			left[group]--
			picked = append(picked, v.uid)
		}
	}
	return picked
}

// allowance returns how many of a VMI's group may be evicted now. Where its VMs disagree, the strictest decides.
func (s *Snapshot) allowance(of *vmi, doomed sets.Set[types.UID]) int {
	members, counted := []*vmi{of}, sets.Set[key]{}
	if group := of.disruption.groupIn(of.key.Namespace); group.Name != "" {
		members = slices.DeleteFunc(s.vmisInGroup[group].UnsortedList(), func(v *vmi) bool { return v.final && !v.deleting })
		// Between one VMI and the next, a VM that always runs is waiting.
		for m := range s.vmsInGroup[group] {
			if m.always {
				counted.Insert(m.key)
			}
		}
	}
	running, evicted := 0, 0
	for _, v := range members {
		if counted.Insert(v.key); doomed.Has(v.uid) {
			evicted++
		} else if v.running() {
			running++
		}
	}
	var byMinimum, byMaximum []int
	for _, v := range members {
		if least := v.disruption.minAvailable; least.given {
			byMinimum = append(byMinimum, running-least.of(len(counted)))
		}
		if most := v.disruption.maxUnavailable; most.given {
			byMaximum = append(byMaximum, most.of(len(counted))-(len(counted)-running))
		}
	}
	switch {
	case len(byMinimum) > 0:
		return slices.Min(byMinimum)
	case len(byMaximum) > 0:
		return slices.Min(byMaximum)
	}
	return 1 - evicted
}
