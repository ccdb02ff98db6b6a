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
	work    *Work // nil if it is not counted
}

// testsPerVisit is how many tests of labels take about as long as a visit to a node.
const testsPerVisit = 32

// Work is what has been done through a view. It stands in for time, which the model cannot read.
type Work struct{ tests int }

// Visits returns the work in visits to a node.
func (w *Work) Visits() int {
	return w.tests / testsPerVisit
}

// Counting returns the view that adds up its work.
func (v View) Counting(work *Work) View {
	v.work = work
	return v
}

// Visit counts some visits to nodes.
func (v View) Visit(visits int) {
	v.Test(visits * testsPerVisit)
}

// Test counts some tests of labels.
func (v View) Test(tests int) {
	if v.work != nil {
		v.work.tests += tests
	}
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
