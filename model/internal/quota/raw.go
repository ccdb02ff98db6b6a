package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// CheckRawUse judges units that a pod asks for by resource name. Under a budget they are an order of each class
// that has the name, since the pod may land on a node of any. With no budget on the path, nothing limits them.
func CheckRawUse(v *state.View, namespace string, resource corev1.ResourceName, count int64) *refusal.Refusal {
	path, no := soundPath(v, namespace)
	if no != nil || !slices.ContainsFunc(path, func(at string) bool { return len(v.Tenants.Budgets[at]) > 0 }) {
		return no
	}
	var limits Limits
	for _, c := range v.Classes.On(resource) {
		if no := checkGrant(v, path, c); no != nil {
			return no.Of(c.Name, count)
		}
		for _, at := range path {
			usage := v.Ledger.Usage(at)
			limits = append(limits, budgetLimits(v, at, c, usage)...)
			// A raw quota by itself is for the API server to enforce.
			if budgetCovers(v, at, c) {
				limits = append(limits, rawLimits(v, at, resource, usage)...)
			}
		}
	}
	return limits.check(count, string(resource))
}

// RawOrder returns the entries that some units of a resource name would add to a namespace.
func RawOrder(namespace string, resource corev1.ResourceName, count int64) []ledger.Entry {
	return []ledger.Entry{
		{Kind: ledger.RawQuota, Name: string(resource), Account: namespace, Count: count},
		{Kind: ledger.RawNameQuota, Name: string(resource), Account: namespace, Count: count},
	}
}
