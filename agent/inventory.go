package agent

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuberth/gpuberth/agent/internal/nvml"
	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// unit is a unit as one reconcile sees it. It does not change once kubelet's calls can read it.
type unit struct {
	sysfs.Unit
	// resource is the name under which it is listed to kubelet, or "".
	resource string
	// usable is true if the host alone has nothing against it.
	usable bool
}

func newUnits(found []sysfs.Unit) []*unit {
	units := make([]*unit, len(found))
	for i := range found {
		units[i] = &unit{Unit: found[i], usable: found[i].Healthy}
	}
	return units
}

// inventory returns the host's units. If the host cannot be read, the last scan stands: Allocate checks each unit itself.
func (a *agent) inventory(due due) []*unit {
	named := namedIDs(a.state.Classes)
	var known []sysfs.Unit
	if due != dueScan && maps.Equal(named, a.scannedFor) {
		if due != dueReview {
			return newUnits(a.found)
		}
		known = a.found
	}
	found, err := a.host.Scan(named, known, a.layouts.busy)
	a.layouts.hostChanged()
	a.note("Cannot scan the host", err)
	if err == nil {
		a.found, a.scannedFor = found, named
	}
	return newUnits(a.found)
}

// nvmlRequest asks about the cards on the nvidia driver, and follows the faults of those that host vGPUs.
// Some are left alone, so that they can be reset or unbound.
func nvmlRequest(units []*unit, leftAlone func(card string) bool) nvml.Request {
	hosting := map[string]bool{}
	for _, u := range units {
		if u.VGPUType != 0 {
			hosting[u.Card] = true
		}
	}
	var request nvml.Request
	for _, u := range units {
		if u.Type == v1alpha1.UnitPassthrough && u.Driver == sysfs.NVIDIA && !leftAlone(u.ID) {
			request.Describe = append(request.Describe, u.ID)
			if hosting[u.ID] {
				request.Watch = append(request.Watch, u.ID)
			}
		}
	}
	return request
}

// describe adds what NVML and the PCI ID database know. typeNames holds every vGPU type name
// that has been seen, because the kernel stops listing them when a card is full.
func describe(units []*unit, report nvml.Report, typeNames map[string]string) {
	models := lookUpModels(units)
	for _, u := range units {
		var card nvml.Card
		// A card that has moved to VFIO is out of NVML's sight, and may have been replaced.
		if u.Driver == sysfs.NVIDIA || u.VGPUType != 0 {
			card = report.Cards[u.Physical()]
		}
		u.Model, u.CardUUID = cmp.Or(naming.Profile(card.Model), models[u.PCIID]), card.UUID
		bytes := card.Memory
		if u.Type != v1alpha1.UnitPassthrough {
			bytes = card.VGPUTypes[u.VGPUType].Memory
		}
		if bytes > 0 {
			u.Memory = resource.NewQuantity(int64(bytes), resource.BinarySI)
		}
		if u.Type != v1alpha1.UnitVF || u.VGPUType == 0 {
			continue
		}
		key := fmt.Sprintf("%s/%d", u.PCIID, u.VGPUType)
		u.Profile = cmp.Or(naming.Profile(card.VGPUTypes[u.VGPUType].Name), u.Profile, typeNames[key])
		if u.Profile != "" {
			typeNames[key] = u.Profile
			continue
		}
		why := "it has not named this one"
		if report.Err != nil {
			why = report.Err.Error()
		}
		u.Withhold(v1alpha1.ReasonProfileUnknown, "has vGPU type %d, and on a full card only NVML can name types: %s; "+
			"check that nvidia-smi works on the host and that the agent is privileged", u.VGPUType, why)
	}
}

func containsFold(list []string, text string) bool {
	return text != "" && slices.ContainsFunc(list, func(item string) bool { return strings.EqualFold(item, text) })
}
