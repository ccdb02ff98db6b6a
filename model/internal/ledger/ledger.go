// Package ledger is the one record of who has what, and holds every formula for "free".
// Capacity, budgets and statuses read it and nothing else.
package ledger

import (
	"slices"

	"github.com/gpuberth/gpuberth/model/internal/tree"
)

// Ledger sums entries by node, by namespace and by subtree.
type Ledger struct {
	tree       *tree.Tree
	nodes      accounts
	namespaces accounts
	subtrees   accounts // each namespace with all below it
}

// New returns an empty ledger over a tenant tree.
func New(tenants *tree.Tree) *Ledger {
	return &Ledger{tree: tenants, nodes: accounts{}, namespaces: accounts{}, subtrees: accounts{}}
}

// View returns the ledger as it stands, now and after later changes.
func (l *Ledger) View() View {
	return View{ledger: l, tree: l.tree}.Ignore(EarmarkedQuota, IdleQuota)
}

// Replace books new entries in place of a holder's old ones, and returns the difference.
func (l *Ledger) Replace(holder *[]Entry, entries []Entry) []Entry {
	diff := Diff(*holder, entries)
	*holder = entries
	for _, e := range diff {
		if e.Kind.OnNode() {
			l.nodes.add(e.Account, e.Kind, e.Name, e.Count)
			continue
		}
		l.namespaces.add(e.Account, e.Kind, e.Name, e.Count)
		l.addToSubtrees(e)
	}
	return diff
}

func (l *Ledger) addToSubtrees(e Entry) {
	path, _ := l.tree.Path(e.Account) // A broken path is charged too.
	for _, namespace := range path {
		l.subtrees.add(namespace, e.Kind, e.Name, e.Count)
	}
}

// Reparent follows a change of a namespace's parent. It reports whether any use has moved with it.
func (l *Ledger) Reparent(moved string) bool {
	if len(l.subtrees[moved]) == 0 {
		return false
	}
	clear(l.subtrees)
	for namespace, own := range l.namespaces {
		for _, s := range own {
			l.addToSubtrees(Entry{s.kind, s.name, namespace, s.count})
		}
	}
	return true
}

// accounts keeps no empty balance.
type accounts map[string]balance

func (a accounts) add(account string, kind Kind, name string, count int64) {
	if b := a[account].plus(kind, name, count); len(b) > 0 {
		a[account] = b
	} else {
		delete(a, account)
	}
}

// balance keeps no zeros. An account has few sums, for which a list is faster than a map.
type balance []sum

type sum struct {
	kind  Kind
	name  string
	count int64
}

func (b balance) of(kind Kind, name string) int64 {
	for i := range b {
		if b[i].kind == kind && b[i].name == name {
			return b[i].count
		}
	}
	return 0
}

// plus may write to the balance, as append does.
func (b balance) plus(kind Kind, name string, count int64) balance {
	for i := range b {
		if b[i].kind != kind || b[i].name != name {
			continue
		}
		b[i].count += count
		if b[i].count == 0 {
			return slices.Delete(b, i, i+1)
		}
		return b
	}
	if count == 0 {
		return b
	}
	return append(b, sum{kind, name, count})
}
