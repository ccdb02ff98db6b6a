package agent

import "github.com/gpuberth/gpuberth/api/v1alpha1"

// fault is a card's failure. NVML never says that one is over, so it stands until the
// node reboots, or an operator cordons the card and uncordons it.
type fault struct {
	What     string `json:"what"`
	Cordoned bool   `json:"cordoned,omitempty"`
}

// faults holds the failed cards, by PCI address.
type faults map[string]fault

// record adds what NVML has reported, and forgives the cards that have been uncordoned.
func (f faults) record(reported map[string]string, cordoned []string) {
	for card, what := range reported {
		if _, known := f[card]; !known {
			f[card] = fault{What: what}
		}
	}
	for card, known := range f {
		if containsFold(cordoned, card) {
			f[card] = fault{What: known.What, Cordoned: true}
		} else if known.Cordoned {
			delete(f, card)
		}
	}
}

func (f faults) withhold(units []*unit) {
	for _, u := range units {
		if known, ok := f[u.Physical()]; ok {
			u.Withhold(v1alpha1.ReasonFaulty, "NVML reported %s on %s; to return the card to service, reboot the node, "+
				"or add it to the GPUNode's spec.cordoned, reset it and take it off that list", known.What, u.Physical())
		}
	}
}

// cordon withholds each unit that is named, is part of something that is, or would take it along to a VM.
func cordon(units []*unit, cordoned []string) {
	if len(cordoned) == 0 {
		return
	}
	for _, u := range units {
		for _, id := range append([]string{u.ID, u.Parent, u.Card}, u.Companions...) {
			if containsFold(cordoned, id) {
				u.Withhold(v1alpha1.ReasonCordoned, "%s is cordoned; take it off the GPUNode's spec.cordoned to return it to service", id)
			}
		}
	}
}
