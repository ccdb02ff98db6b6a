package quota

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// Usage returns what counts against the budgets of a namespace: its own devices and raw-name pods, and all below it.
func Usage(v *state.View, namespace string) v1alpha1.Usage {
	usage := v.Ledger.Ignore(ledger.NominatedQuota).Usage(namespace)
	classes := maps.Collect(usage.Classes)
	for resource := range usage.RawNames {
		for _, c := range v.Classes.On(corev1.ResourceName(resource)) {
			classes[c.Name] = usedOf(usage, c)
		}
	}
	total, memory := totals(v, usage)
	return v1alpha1.Usage{Total: total, Classes: classes, Memory: *apiresource.NewQuantity(memory, apiresource.BinarySI)}
}

// usedOf returns the units that count against a limit on one class.
func usedOf(usage ledger.Usage, c *state.Class) int64 {
	return usage.OfClass(c.Name) + usage.OfRawName(string(c.Resource))
}

// totals sums all classes. A raw-name unit has the most memory of the classes on its name. Memory stops at the largest int64.
func totals(v *state.View, usage ledger.Usage) (units, memory int64) {
	add := func(count int64, classes ...*state.Class) {
		var each int64
		for _, c := range classes {
			if c != nil {
				each = max(each, c.Memory())
			}
		}
		units += count
		if each > 0 && count > (math.MaxInt64-max(memory, 0))/each { // A supposed count can be negative.
			memory = math.MaxInt64
		} else {
			memory += count * each
		}
	}
	for class, count := range usage.Classes {
		add(count, v.Classes.ByName[class])
	}
	for resource, count := range usage.RawNames {
		add(count, v.Classes.On(corev1.ResourceName(resource))...)
	}
	return units, memory
}
