package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/model/internal/score"
)

// byScore yields the nodes that have a guaranteed demand's first class free: the highest score first, then the lower name.
func (s *Snapshot) byScore(dm *demand) iter.Seq[*node] {
	units := dm.units("")
	var from *pool
	if len(dm.devices) > 0 {
		from = dm.devices[0].class.pool
	} else {
		from = s.byResource[slices.Min(slices.Collect(maps.Keys(units)))].pool
	}
	count, mayTolerate := units[from.resource], dm.mayTolerate()
	hasRoom := func(b bucket) bool { return b.free >= count && (mayTolerate || !b.tainted) }
	if scorer := s.scorerFor(dm, from.resource); len(units) == 1 && scorer.GPUOnly() {
		return from.ranked(hasRoom, scorer, count)
	}
	nodes := from.nodes(hasRoom)
	scores := make(map[*node]int64, len(nodes))
	for _, n := range nodes {
		scores[n] = s.score(n, dm)
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), byNodeName(a, b)) })
	return slices.Values(nodes)
}

// scorerFor gives a raw-name pod the scoring of the first class with that name.
func (s *Snapshot) scorerFor(dm *demand, resource corev1.ResourceName) *score.Scorer {
	if i := slices.IndexFunc(dm.devices, func(d *device) bool { return d.class.resource == resource }); i >= 0 {
		return dm.devices[i].class.scorer
	}
	return s.classesOn(resource)[0].scorer
}

// score adds those of a demand's classes.
func (s *Snapshot) score(n *node, dm *demand) (sum int64) {
	use := func(name corev1.ResourceName) score.Use {
		u := score.Use{Requested: s.cluster.Requested(n.name)[name], Allocatable: n.Allocatable[name]}
		if dm.pod != nil {
			u.Requested += dm.pod.facts.Requests[name]
		}
		return u
	}
	for resource, count := range dm.units("") {
		gpu := score.Use{Requested: n.Allocatable[resource] - s.spare(n, resource) + count, Allocatable: n.Allocatable[resource]}
		if dm.borrows() {
			gpu.Requested += s.booked(n, borrowed, resource) - s.booked(n, lendable, resource)
		}
		sum += s.scorerFor(dm, resource).Score(gpu, use(corev1.ResourceCPU), use(corev1.ResourceMemory))
	}
	return sum
}
