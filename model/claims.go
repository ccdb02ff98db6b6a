package model

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// deviceClaims takes at once and frees when observed: a device claims both where
// it was last seen and where it has been sent.
func (s *Snapshot) deviceClaims(d *device) []claim {
	var claims []claim
	add := func(kind claimKind, name, account string) {
		claims = union(claims, []claim{{item{kind, name}, account, d.count}})
	}
	for _, at := range d.placements() {
		switch {
		case at.borrowed:
			add(owed, d.className(), d.key.Namespace)
		case at.counted():
			add(charged, d.className(), d.key.Namespace)
		}
		if d.class == nil {
			continue
		}
		switch resource := string(d.class.resource); {
		case at.earmark.node != "" && !d.target().occupies():
			add(earmarked, resource, at.earmark.node)
		case !at.occupies():
		case at.borrowed:
			add(borrowed, resource, at.node)
		default:
			add(held, resource, at.node)
			if !at.attached() || !d.template || s.isHeld(d) {
				add(kept, resource, at.node)
			}
			if !d.target().attached() && s.lendTo(d) != "" {
				add(lendable, resource, at.node)
			}
		}
	}
	return claims
}

// postPod books what a pod holds beyond its devices. A VMI's pods share its devices, so they are booked together.
func (s *Snapshot) postPod(p *pod) {
	if p.vmi != nil {
		s.postVMI(p.vmi)
		return
	}
	s.post(&p.claims, s.podClaims(sets.New(p), nil))
}

func (s *Snapshot) postVMI(v *vmi) {
	s.post(&v.claims, s.podClaims(v.pods, v))
}

func (s *Snapshot) podClaims(pods sets.Set[*pod], v *vmi) []claim {
	type slot struct {
		node     string
		resource corev1.ResourceName
	}
	var namespace string
	requested := map[slot]int64{}
	for p := range pods {
		for resource, count := range p.facts.Requests {
			if p.facts.Node() != "" && len(p.promised) == 0 && s.byResource[resource] != nil {
				namespace = p.key.Namespace
				requested[slot{p.facts.Node(), resource}] += count
			}
		}
	}
	var claims []claim
	uncharged := map[corev1.ResourceName]int64{}
	for at, count := range requested {
		occupied, counted := v.cover(at.node, at.resource)
		if count > occupied {
			claims = append(claims, claim{item{loose, string(at.resource)}, at.node, count - occupied})
		}
		if count > counted {
			uncharged[at.resource] += count - counted
		}
	}
	for resource, count := range uncharged {
		claims = append(claims, claim{item{raw, string(resource)}, namespace, count})
	}
	return claims
}

// cover returns how many units of a resource the VMI's devices occupy on a
// node, and how many they count for: a Lost device counts, but does not occupy.
func (v *vmi) cover(nodeName string, resource corev1.ResourceName) (occupied, counted int64) {
	if v == nil {
		return 0, 0
	}
	for d := range v.devices {
		if d.class == nil || d.class.resource != resource {
			continue
		}
		here := slices.DeleteFunc(d.placements(), func(at placement) bool { return at.node != nodeName || at.vmi.UID != v.uid })
		if len(here) > 0 {
			counted += d.count
		}
		// What the pods will hold beyond their devices is taken as soon as that is decided.
		if d.occupies(nodeName) && d.target().vmi.UID == v.uid {
			occupied += d.count
		}
	}
	return occupied, counted
}
