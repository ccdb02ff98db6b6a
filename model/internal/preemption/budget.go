package preemption

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/lists"
	"github.com/gpuberth/gpuberth/model/internal/quota"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// ForBudgets returns the borrowers that exceed one namespace's budgets because a loan has ended. Loans are not stored,
// so that is any excess which would go if the subtree's idle holds were lent to them. Borrowers that are ending count as gone.
func ForBudgets(v *state.View, namespace string) (victims []*state.VMI) {
	var classes []*state.Class
	var loans []ledger.Entry
	for _, name := range slices.Sorted(maps.Keys(v.Classes.ByName)) {
		if count := v.Ledger.Unshared(namespace, name); count > 0 {
			classes = append(classes, v.Classes.ByName[name])
			loans = append(loans, ledger.Entry{Kind: ledger.SharedQuota, Name: name, Account: namespace, Count: count})
		}
	}
	lent := quota.OwnLimits(v.Suppose(loans...), namespace, classes)
	excess := func(gone []*state.VMI) (sum float64) {
		for i, l := range quota.OwnLimits(v.Suppose(leaving(v, gone, nil)...), namespace, classes) {
			sum += float64(max(l.Used-max(l.Max, lent[i].Used), 0))
		}
		return sum
	}
	if excess(nil) == 0 {
		return nil
	}
	found := sets.Set[*state.VMI]{}
	for node := range v.Devices.BorrowedOn {
		found.Insert(lists.Where(v.BorrowersOn(node), func(vmi *state.VMI) bool { return v.Tenants.Tree.IsWithin(vmi.Namespace(), namespace) })...)
	}
	borrowers := slices.SortedFunc(maps.Keys(found), state.YoungerVMI)
	gone := lists.Where(borrowers, (*state.VMI).Leaving)
	for left := excess(gone); left > 0 && len(borrowers) > 0; borrowers = borrowers[1:] {
		v.Cluster.Visit(1 + len(gone))
		if next := borrowers[0]; !next.Leaving() && excess(append(gone, next)) < left {
			gone, victims = append(gone, next), append(victims, next)
			left = excess(gone)
		}
	}
	return victims
}
