package admission

import (
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// Lookups returns the reads that could overturn a refusal in a namespace, if the watches are behind.
func Lookups(v *state.View, namespace string, no *refusal.Refusal) (lookups []refusal.Lookup) {
	ofBudgets := []refusal.Reason{refusal.NotEntitled, refusal.OverBudget, refusal.RawQuota}
	switch {
	case no.Missing != refusal.Lookup{}:
		return []refusal.Lookup{no.Missing}
	case no.Reason == refusal.OverMaxPerVM, no.Reason == refusal.NotPermitted:
		return []refusal.Lookup{{Kind: refusal.LookupClass, Name: no.Class}}
	case no.Reason == refusal.BadTenantTree:
		if _, parent := v.Tenants.MissingParent(v.Tenants.Path(namespace)); parent != "" {
			return []refusal.Lookup{{Kind: refusal.LookupNamespace, Name: parent}}
		}
		return nil
	case no.Namespace == "" || !slices.Contains(ofBudgets, no.Reason):
		return nil
	case len(v.Tenants.Budgets[no.Namespace]) > 0 || no.Reason != refusal.NotEntitled:
		return []refusal.Lookup{{Kind: refusal.LookupBudgets, Namespace: no.Namespace}}
	}
	// No budget is known on the whole path, so the grant may be anywhere on it.
	for _, at := range v.Tenants.Path(namespace) {
		lookups = append(lookups, refusal.Lookup{Kind: refusal.LookupBudgets, Namespace: at})
		if !v.Tenants.Seen.Has(at) {
			lookups = append(lookups, refusal.Lookup{Kind: refusal.LookupNamespace, Name: at})
		}
	}
	return lookups
}
