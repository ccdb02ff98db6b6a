package inventory

import "github.com/gpuberth/gpuberth/api/v1alpha1"

// Status lists and counts the units as the GPUNode does.
func Status(units []*Unit) v1alpha1.GPUNodeStatus {
	status := v1alpha1.GPUNodeStatus{Units: make([]v1alpha1.Unit, len(units))}
	for i, u := range units {
		status.Units[i] = u.Unit.Unit
		switch {
		case u.Class != "" && u.Healthy:
			status.Offered++
		case u.Withheld():
			status.Withheld++
		case u.Healthy:
			status.Unmatched++
		}
		if u.UsedBy != nil {
			status.Used++
		}
	}
	return status
}

// Withheld reports whether the unit counts as withheld: it is not healthy, and it is in a class, its reason
// keeps it out of every class, or it is Missing.
func (u *Unit) Withheld() bool {
	return !u.Healthy && (u.Class != "" || u.Shadowed() || u.Reason == v1alpha1.ReasonProfileUnknown || u.Reason == v1alpha1.ReasonMissing)
}
