package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// noCapacity says what a demand needs, and what there is on the nodes that could take it.
func (s *Snapshot) noCapacity(dm *demand) *Refusal {
	counts, selector := map[*pool]int64{}, labels.Set{}
	for _, d := range dm.devices {
		counts[d.class.pool] += d.count
		maps.Copy(selector, d.obj.Spec.NodeSelector)
	}
	for resource, count := range dm.loose {
		counts[s.byResource[resource].pool] = count
	}
	pools := slices.SortedFunc(maps.Keys(counts), func(a, b *pool) int { return cmp.Compare(a.String(), b.String()) })
	where := "one node"
	if len(selector) > 0 {
		where += " with the labels " + selector.String()
	}

	var parts []string
	wayOut := "it goes ahead when enough units are freed or added"
	for _, p := range pools {
		have := p.capacity()
		offered := have.maxSize > 0
		if len(pools) > 1 || len(selector) > 0 {
			have = p.capacityWhere(func(n *node) bool {
				return n.matches(selector) && !slices.ContainsFunc(pools, func(other *pool) bool { return !n.isIn(other) })
			})
		}
		state := fmt.Sprintf("%d free in all, at most %d on one node", have.free, have.maxFree)
		if have.setAside > 0 {
			state += fmt.Sprintf(", and %d earmarked", have.setAside)
		}
		switch {
		case !offered && have.reserved > 0:
			state, wayOut = "every node that offers any is for preemptible VMs alone", "make it preemptible, or choose another class"
		case !offered:
			state, wayOut = "no ready, schedulable node offers any", "an operator must add such a node or mend one"
		case have.maxSize == 0:
			state, wayOut = "none on such a node", "no ready, schedulable node has all of that, so change what is asked for"
		case have.maxSize < counts[p]:
			state, wayOut = fmt.Sprintf("no node has more than %d", have.maxSize), "ask for fewer"
		}
		parts = append(parts, fmt.Sprintf("%d of %s (%s)", counts[p], p, state))
	}
	refusal := refuse(NoCapacity, "no room: needs, on %s, %s; %s", where, strings.Join(parts, " and "), wayOut)
	if i := slices.IndexFunc(pools, func(p *pool) bool { return p.class != nil }); i >= 0 {
		refusal.of(pools[i].class.name, counts[pools[i]])
	}
	return refusal
}

// noFit says why the nodes that have the units will not do.
func noFit(found objections) *Refusal {
	const shown = 5
	causes := slices.SortedFunc(maps.Keys(found), func(a, b string) int { return cmp.Or(cmp.Compare(found[b], found[a]), cmp.Compare(a, b)) })
	var parts []string
	for _, cause := range causes[:min(len(causes), shown)] {
		parts = append(parts, fmt.Sprintf("on %s, %s", plural(found[cause], "node"), cause))
	}
	refusal := refuse(NoFit, "no node that has the GPUs will do: %s; change what the VM asks for, or wait for a node that suits it", strings.Join(parts, "; "))
	refusal.misfits = strings.Join(slices.Sorted(maps.Keys(found)), "\n")
	return refusal
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
