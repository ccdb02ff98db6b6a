package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// class is what the agent needs of a GPUClass that applies to its node.
type class struct {
	Name     string        `json:"name"`
	Resource string        `json:"resource"`
	Mode     v1alpha1.Mode `json:"mode"`
	PCIIDs   []string      `json:"pciIDs,omitempty"`
	Profiles []string      `json:"profiles,omitempty"`
	// Several is true if one VM may have more than one vGPU of the class.
	Several bool `json:"several,omitempty"`
	// Rival is another class with the same resource name on this node.
	Rival string `json:"rival,omitempty"`
}

// classesOn returns the classes that apply to a node with these labels, oldest first.
// One that is being deleted still has devices, so it counts.
func classesOn(all []*v1alpha1.GPUClass, nodeLabels map[string]string) []class {
	here := slices.DeleteFunc(slices.Clone(all), func(c *v1alpha1.GPUClass) bool {
		return !having(nodeLabels)(c.Spec.NodeSelector)
	})
	return newClasses(here, func(_, _ *v1alpha1.GPUClass) bool { return true })
}

// classesAnywhere is classesOn for a node whose labels are unknown. Every class applies,
// and two are rivals only if they are sure to meet.
func classesAnywhere(all []*v1alpha1.GPUClass) []class {
	return newClasses(slices.Clone(all), func(a, b *v1alpha1.GPUClass) bool {
		return len(a.Spec.NodeSelector) == 0 || len(b.Spec.NodeSelector) == 0 || maps.Equal(a.Spec.NodeSelector, b.Spec.NodeSelector)
	})
}

func newClasses(from []*v1alpha1.GPUClass, meet func(a, b *v1alpha1.GPUClass) bool) []class {
	slices.SortFunc(from, olderFirst)
	byResource := map[string][]*v1alpha1.GPUClass{}
	for _, c := range from {
		byResource[string(c.Resource())] = append(byResource[string(c.Resource())], c)
	}
	var classes []class
	for _, c := range from {
		// Another plugin offers its units, so it matters only as a rival.
		if c.Spec.Match == nil {
			continue
		}
		next := class{Name: c.Name, Resource: string(c.Resource()), Mode: c.Spec.Mode, Several: c.Spec.MaxPerVM != nil && *c.Spec.MaxPerVM > 1}
		for _, id := range c.Spec.Match.PCIIDs {
			next.PCIIDs = append(next.PCIIDs, strings.ToLower(id))
		}
		for _, profile := range c.Spec.Match.Profiles {
			next.Profiles = append(next.Profiles, naming.Profile(profile))
		}
		for _, other := range byResource[next.Resource] {
			if other != c && meet(c, other) {
				next.Rival = cmp.Or(next.Rival, other.Name)
			}
		}
		classes = append(classes, next)
	}
	return classes
}

// olderFirst takes a class from a file, which has not been created yet, for the newest.
func olderFirst(a, b *v1alpha1.GPUClass) int {
	byAge := a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	if a.CreationTimestamp.IsZero() || b.CreationTimestamp.IsZero() {
		byAge = -byAge
	}
	return cmp.Or(byAge, cmp.Compare(a.Name, b.Name))
}

// namedIDs returns the PCI IDs that classes name. Such functions are listed even if they are no GPUs.
func namedIDs(classes []class) map[string]bool {
	named := map[string]bool{}
	for _, c := range classes {
		for _, id := range c.PCIIDs {
			named[id] = true
		}
	}
	return named
}

// names reports whether the unit is in every list that the class gives.
func (c *class) names(u *unit) bool {
	return len(c.PCIIDs)+len(c.Profiles) > 0 &&
		(len(c.PCIIDs) == 0 || slices.Contains(c.PCIIDs, u.PCIID)) &&
		(len(c.Profiles) == 0 || containsFold(c.Profiles, u.Profile))
}

func (u *unit) mode() v1alpha1.Mode {
	if u.Type == v1alpha1.UnitPassthrough {
		return v1alpha1.ModePassthrough
	}
	return v1alpha1.ModeVGPU
}

// classify gives each unit to the oldest class that matches it.
func classify(units []*unit, classes []class) {
	members := map[*class][]*unit{}
	for _, u := range units {
		if u.Vacant() {
			continue
		}
		if c := u.join(classes); c != nil {
			members[c] = append(members[c], u)
		}
	}
	for c, units := range members {
		if c.Several {
			keepOneType(c, units)
		}
	}
}

// join returns the unit's class, if it has one.
func (u *unit) join(classes []class) *class {
	var chosen *class
	var newer, otherMode []string
	for i := range classes {
		switch c := &classes[i]; {
		case !c.names(u):
		case c.Mode != u.mode():
			otherMode = append(otherMode, c.Name)
		case chosen == nil:
			chosen = c
		default:
			newer = append(newer, c.Name)
		}
	}
	if chosen == nil {
		if u.Healthy && len(otherMode) > 0 {
			u.Message = fmt.Sprintf("class %s names its PCI ID, but a unit of type %s needs a class of mode %s", otherMode[0], u.Type, u.mode())
		}
		return nil
	}
	u.Class = chosen.Name
	if chosen.Rival != "" {
		u.Withhold(v1alpha1.ReasonClassConflict, "classes %s and %s both have the resource name %s on this node, so neither is served; "+
			"delete one, or part them by nodeSelector", chosen.Name, chosen.Rival, chosen.Resource)
		return chosen
	}
	u.resource = chosen.Resource
	if u.Healthy && len(newer) > 0 {
		u.Message = fmt.Sprintf("also matches %s, and goes to the oldest class, %s", strings.Join(newer, " and "), chosen.Name)
	}
	return chosen
}

// keepOneType withholds the fewer of a class's mdevs and virtual functions. virt-launcher reads
// the two from different variables, and kubelet could give one VM some of each.
func keepOneType(c *class, units []*unit) {
	healthy := map[v1alpha1.UnitType]int{}
	for _, u := range units {
		if u.Healthy {
			healthy[u.Type]++
		}
	}
	kept, withheld := v1alpha1.UnitMDev, v1alpha1.UnitVF
	if healthy[withheld] > healthy[kept] {
		kept, withheld = withheld, kept
	}
	for _, u := range units {
		if u.Type == withheld {
			u.Withhold(v1alpha1.ReasonMixedTypes, "class %s also has units of type %s on this node, and one VM cannot mix the two; "+
				"give each type a class of its own, or set maxPerVM to 1", c.Name, kept)
		}
	}
}
