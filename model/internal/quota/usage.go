package quota

import (
	"maps"
	"math"

	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// Usage returns what counts against the budgets of a namespace: its own devices, and all below it.
func Usage(v *state.View, namespace string) v1alpha1.Usage {
	usage := v.Ledger.Ignore(ledger.NominatedQuota).Usage(namespace)
	total, memory := totals(v, usage)
	return v1alpha1.Usage{
		Total: total, Classes: maps.Collect(usage.Classes), Memory: *apiresource.NewQuantity(memory, apiresource.BinarySI),
	}
}

// totals sums the devices of all classes. Memory stops at the largest int64.
func totals(v *state.View, usage ledger.Usage) (units, memory int64) {
	for class, count := range usage.Classes {
		units += count
		switch c := v.Classes.ByName[class]; {
		case c == nil || c.Memory() <= 0:
		case count > (math.MaxInt64-memory)/c.Memory():
			memory = math.MaxInt64
		default:
			memory += count * c.Memory()
		}
	}
	return units, memory
}
