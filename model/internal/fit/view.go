package fit

import (
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// View reads a cluster as if some of its pods were on no node.
type View struct {
	cluster *Cluster
	absent  []*Pod
	visits  *int // nil if they are not counted
}

// testsPerVisit is how many tests of labels take about as long as a visit to a node.
const testsPerVisit = 8

// Counting returns the view that adds up the work done through it, in visits to a node.
func (v View) Counting(visits *int) View {
	v.visits = visits
	return v
}

// Visit counts some work.
func (v View) Visit(visits int) {
	if v.visits != nil {
		*v.visits += visits
	}
}

// Test counts some tests of labels as work.
func (v View) Test(tests int) {
	v.Visit(tests / testsPerVisit)
}

// View returns the cluster as it stands, now and after later changes.
func (c *Cluster) View() View {
	return View{cluster: c}
}

// Without returns the view in which one more pod is on no node.
func (v View) Without(pod *Pod) View {
	v.absent = append(slices.Clip(v.absent), pod)
	return v
}

// Requested returns what the pods on a node ask for. It must not be modified.
func (v View) Requested(node string) Resources {
	requested := v.cluster.requested[node]
	for _, pod := range v.absent {
		if pod.node == node {
			requested = maps.Clone(requested)
			requested.add(pod.Requests, -1)
		}
	}
	return requested
}

// Lasting is Requested, without the pods that can be evicted.
func (v View) Lasting(node *Node, evictable func(*Pod) bool) Resources {
	requested := maps.Clone(v.Requested(node.Object.Name))
	for other := range v.podsOn(node) {
		if evictable(other) {
			requested.add(other.Requests, -1)
		}
	}
	return requested
}

func (v View) podsOn(node *Node) iter.Seq[*Pod] {
	return v.present(v.cluster.onNode[node.Object.Name])
}

func (v View) present(pods sets.Set[*Pod]) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for pod := range pods {
			if !slices.Contains(v.absent, pod) && !yield(pod) {
				return
			}
		}
	}
}
