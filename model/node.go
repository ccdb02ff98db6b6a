package model

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuberth/gpuberth/model/internal/fit"
)

type node struct {
	*fit.Node
	name       string
	ready      bool
	readySince time.Time // or NotReady since
	shortSince map[corev1.ResourceName]time.Time

	serves     []*class
	collisions []collision
	entries    []poolEntry
	windows    []*window // by name
}

// collision is a class that loses something on a node because of another.
type collision struct{ class, rival *class }

func (n *node) cordoned() bool {
	return n.Object.Spec.Unschedulable
}

func (n *node) matches(selector map[string]string) bool {
	return labels.ValidatedSetSelector(selector).Matches(labels.Set(n.Object.Labels))
}

// suits reports whether a device belongs on the node, whatever state that is in.
func (n *node) suits(d *device) bool {
	return slices.Contains(n.serves, d.class) && n.matches(d.obj.Spec.NodeSelector)
}

func (s *Snapshot) setNode(name string, obj *corev1.Node) {
	n := s.nodes[name]
	switch {
	case obj == nil && n == nil:
		return
	case obj == nil:
		s.declassify(n)
		s.assignWindows(n, false)
		s.cluster.DeleteNode(name)
		delete(s.nodes, name)
	default:
		facts, changed := s.cluster.SetNode(obj)
		ready, since := readiness(obj)
		if n == nil {
			n = &node{name: name}
			s.nodes[name] = n
		} else if !changed && ready == n.ready && since.Equal(n.readySince) {
			return
		}
		n.Node, n.ready, n.readySince = facts, ready, since
		s.declassify(n)
		s.assignWindows(n, true)
		s.classify(n)
	}
	s.enqueue(repairNode, key{Name: name})
	for d := range s.devicesOn[name] {
		s.touch(d)
	}
	s.queue.signal(blocker{onNode, name})
	s.queue.signal(blocker{onGathered, name})
	s.queue.signal(blocker{onTopology, ""})
}

func readiness(obj *corev1.Node) (bool, time.Time) {
	for _, condition := range obj.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue, condition.LastTransitionTime.Time
		}
	}
	return false, obj.CreationTimestamp.Time
}

// classify works out which classes a node serves, and enters it in their pools.
func (s *Snapshot) classify(n *node) {
	for resource, o := range s.byResource {
		matching := slices.DeleteFunc(slices.Clone(o.classes), func(c *class) bool { return !n.matches(c.obj.Spec.NodeSelector) })
		for _, c := range matching {
			for _, rival := range matching {
				if c != rival {
					n.collisions = append(n.collisions, collision{c, rival})
				}
			}
		}
		if len(matching) == 1 {
			n.serves = append(n.serves, matching[0])
		}
		if !n.ready || n.Allocatable[resource] <= 0 {
			continue
		}
		s.enter(n, o.pool, false)
		if len(matching) == 1 && !n.cordoned() {
			_, tainted := n.Untolerated(matching[0].tolerations)
			s.enter(n, matching[0].pool, tainted)
		}
	}
	for _, c := range n.serves {
		for _, older := range c.shadowedBy {
			if slices.Contains(n.serves, older) && n.Allocatable[older.resource] > 0 {
				n.collisions = append(n.collisions, collision{c, older})
			}
		}
	}
	s.countCollisions(n, 1)
}

func (s *Snapshot) declassify(n *node) {
	for _, entry := range n.entries {
		entry.pool.remove(entry.bucket, n)
		s.poolChanged(entry.pool)
	}
	s.countCollisions(n, -1)
	n.serves, n.collisions, n.entries = nil, nil, nil
}

func (s *Snapshot) countCollisions(n *node, sign int) {
	for _, c := range n.collisions {
		if c.class.rivals[c.rival] += sign; c.class.rivals[c.rival] == 0 {
			delete(c.class.rivals, c.rival)
		}
		s.enqueue(writeClass, key{Name: c.class.name})
	}
}
