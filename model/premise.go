package model

import "slices"

// premise is what a question about budgets supposes.
type premise struct {
	claims   []claim     // count as if they were booked
	without  []claimKind // do not count
	replaces int64       // how many units those claims give back
}

// replacing supposes that some devices were gone.
func replacing(devices []*device) premise {
	terms := premise{claims: negated(charges(charged, devices))}
	for _, d := range devices {
		terms.replaces += d.count
	}
	return terms
}

// guaranteed also supposes that every borrower were gone, as a guaranteed VM can have them evicted.
func guaranteed(terms premise) premise {
	terms.without = []claimKind{owed, shared}
	return terms
}

// useAt returns what counts against a namespace's budgets and quotas, as claims that are charged or raw.
func (s *Snapshot) useAt(namespace string, terms premise) balance {
	use := make(balance, 0, len(s.ledger.subtrees[namespace])+len(terms.claims))
	add := func(it item, count int64) {
		switch {
		case slices.Contains(terms.without, it.kind) || it.kind <= earmarked:
		case it.kind == raw:
			use = use.plus(it, count)
		case it.kind == shared:
			use = use.plus(item{charged, it.name}, -count)
		default:
			use = use.plus(item{charged, it.name}, count)
		}
	}
	for _, sum := range s.ledger.subtrees[namespace] {
		add(sum.item, sum.count)
	}
	for _, c := range terms.claims {
		if path, _ := s.tree.Path(c.account); slices.Contains(path, namespace) {
			add(c.item, c.count)
		}
	}
	return use
}
