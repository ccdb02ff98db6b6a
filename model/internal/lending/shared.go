package lending

import (
	"cmp"
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/tree"
)

// Party is a device that lends or borrows.
type Party struct {
	Key   object.Key
	Class string
	Count int64
	// LendTo is set for a lender.
	LendTo string
}

// loanMatch is a lender that lends to a borrower, and the lowest namespace above both.
type loanMatch struct {
	borrower, lender *Party
	ancestor         string
	depth            int // of the ancestor
	reach            int // the lower, the fewer may borrow from this lender
}

// SharedQuota keeps a lent unit from counting twice against a budget that is above both its lender and its borrower.
// It pairs one node's borrowers with its lenders: those closest in the tree first, then the narrowest offer.
func SharedQuota(tenants *tree.Tree, borrowers, lenders []Party) []ledger.Entry {
	var entries []ledger.Entry
	paired := map[*Party]int64{}
	for _, m := range loanMatches(tenants, borrowers, lenders) {
		if count := min(m.borrower.Count-paired[m.borrower], m.lender.Count-paired[m.lender]); count > 0 {
			paired[m.borrower] += count
			paired[m.lender] += count
			entries = ledger.Add(entries, ledger.Entry{Kind: ledger.SharedQuota, Name: m.lender.Class, Account: m.ancestor, Count: count})
		}
	}
	return entries
}

func loanMatches(tenants *tree.Tree, borrowers, lenders []Party) []loanMatch {
	var found []loanMatch
	for l := range lenders {
		lender := &lenders[l]
		above, _ := tenants.Path(lender.Key.Namespace)
		for b := range borrowers {
			borrower := &borrowers[b]
			scopes := Scopes(tenants, borrower.Key.Namespace)
			common := slices.IndexFunc(above, func(namespace string) bool { return slices.Contains(scopes, namespace) })
			if scope := slices.Index(scopes, lender.LendTo); common >= 0 && scope >= 0 && borrower.Class == lender.Class {
				found = append(found, loanMatch{borrower, lender, above[common], len(above) - common, scope - len(scopes)})
			}
		}
	}
	// The order must not depend on which of them are bound yet.
	slices.SortFunc(found, func(a, b loanMatch) int {
		return cmp.Or(cmp.Compare(b.depth, a.depth), cmp.Compare(a.reach, b.reach),
			object.CompareKeys(a.borrower.Key, b.borrower.Key), object.CompareKeys(a.lender.Key, b.lender.Key))
	})
	return found
}
