// Package lending says which borrower may use which lender's units.
//
// Units are counts, so no borrower has any one lender's. All that matters on a node is that its borrowers can be
// matched to units which are unbooked or lent to them. That is worked out whenever it is asked, and never stored.
package lending

import (
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/annotation"
	"github.com/gpuberth/gpuberth/model/internal/tree"
)

// Scopes returns the values of lendTo that let a namespace borrow, narrowest first.
func Scopes(tenants *tree.Tree, namespace string) []string {
	path, _ := tenants.Path(namespace)
	return append(path, annotation.Anyone)
}

// Loan is what one device borrows.
type Loan[Borrower comparable] struct {
	Borrower Borrower
	Count    int64
	Scopes   []string
}

// Borrowable is what the borrowers of one resource on one node can run on.
type Borrowable[Borrower comparable] struct {
	// Unbooked is negative if the node is over-booked.
	Unbooked int64
	Loans    []Loan[Borrower]
	offers   map[string]int64 // by lendTo
}

// Offer adds the units of an idle device. With an empty lendTo it adds none.
func (b *Borrowable[Borrower]) Offer(lendTo string, count int64) {
	if lendTo == "" {
		return
	}
	if b.offers == nil {
		b.offers = map[string]int64{}
	}
	b.offers[lendTo] += count
}

// Offered returns how many units lenders offer.
func (b *Borrowable[Borrower]) Offered() (count int64) {
	for _, offered := range b.offers {
		count += offered
	}
	return count
}

// Lent returns how many of the offered units borrowers need, once they have used the unbooked ones.
func (b *Borrowable[Borrower]) Lent() int64 {
	unlent := Borrowable[Borrower]{Unbooked: b.Unbooked, Loans: b.Loans}
	return min(unlent.Deficit(nil), b.Offered())
}

// Deficit returns how many borrowed units would have nothing to run on, once some borrowers had gone.
// Each loan takes from the narrowest offer first, which leaves the most for the others.
func (b *Borrowable[Borrower]) Deficit(gone []Borrower) int64 {
	var borrowed, matched int64
	taken := map[string]int64{}
	for _, loan := range b.Loans {
		if slices.Contains(gone, loan.Borrower) {
			continue
		}
		borrowed += loan.Count
		left := loan.Count
		for _, scope := range loan.Scopes {
			take := min(left, b.offers[scope]-taken[scope])
			taken[scope], matched, left = taken[scope]+take, matched+take, left-take
		}
	}
	return min(borrowed, max(borrowed-matched-max(b.Unbooked, 0), borrowed-b.Offered()-b.Unbooked, 0))
}
