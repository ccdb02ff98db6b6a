// Package differential puts the same generated clusters and pods to the model and
// to the real kube-scheduler, and compares their answers. It needs no webhooks or kubelets.
package differential

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

var (
	seed     = flag.Uint64("seed", 1, "what to generate the clusters from")
	clusters = flag.Int("clusters", 1000, "how many clusters to generate")
)

// causes are words of the binder's refusals. A run must meet each of them, or it has shown little.
var causes = []string{
	"NoCapacity", "node selector or node affinity", "the taint", "insufficient cpu", "insufficient memory",
	"insufficient pods", "insufficient ephemeral-storage", "host port", "affinity to other pods", "the pod's anti-affinity",
	"another pod's anti-affinity", "which topology spread needs", "would pass a skew", "is out of reach",
	"can be found or made", "being made on another node", "ReadWriteOncePod", "is not bound yet", "does not exist",
}

func TestTheBinderAndTheSchedulerAgree(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a cluster")
	}
	p := startPlane(t)
	scenarios := make([]*scenario, *clusters)
	asking, ctx := errgroup.WithContext(t.Context())
	asking.SetLimit(16)
	for i := range scenarios {
		asking.Go(func() error {
			scenarios[i] = generate(*seed, i)
			return p.ask(ctx, scenarios[i])
		})
	}
	require.NoError(t, asking.Wait())
	scheduled := p.schedule(t)

	seen := map[string]int{}
	for _, s := range scenarios {
		if fault := s.compare(scheduled, seen); fault != "" {
			// A few in full are enough to work from.
			if seen["faults"]++; seen["faults"] <= 3 {
				fault += s.describe()
			}
			t.Errorf("seed %d: %s", *seed, fault)
		}
		for _, a := range s.arrivals {
			if a.pin != "" {
				s.checker.Observe(scheduled[a.pod.Name], true)
			}
		}
		assert.Empty(t, s.checker.Faults(), "seed %d, %s", *seed, s.name)
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%5d  %s", seen[what], what)
	}
	if *clusters >= 1000 {
		assert.Greater(t, seen["pinned, and bound there"], *clusters/2)
		assert.Greater(t, seen["refused by both"], *clusters/4)
		for _, cause := range causes {
			assert.GreaterOrEqual(t, seen["refused by both: "+cause], 3, cause)
		}
	}
}

// compare counts a scenario's outcomes, and returns its first disagreement.
func (s *scenario) compare(scheduled map[string]*corev1.Pod, seen map[string]int) string {
	for _, a := range s.arrivals {
		switch pod := scheduled[a.pod.Name]; {
		case a.pin != "" && pod.Spec.NodeName == a.pin:
			seen["pinned, and bound there"]++
		case a.pin != "":
			return fmt.Sprintf("the binder pinned %s to %s, and the scheduler said: %s", pod.Name, a.pin, schedulerRefusal(pod))
		case a.refusal == "":
		case pod.Spec.NodeName == "":
			seen["refused by both"]++
			for _, cause := range causes {
				if strings.Contains(a.refusal, cause) {
					seen["refused by both: "+cause]++
				}
			}
		case s.outOfService(pod.Spec.NodeName, a.vm):
			seen["documented difference: the node is cordoned or not ready"]++
		case pinWouldSkew(pod, scheduled):
			seen["documented difference: minDomains"]++
		default:
			return fmt.Sprintf("the scheduler bound %s to %s, and the binder said: %s", pod.Name, pod.Spec.NodeName, a.refusal)
		}
	}
	return ""
}

func (s *scenario) outOfService(name string, forVM bool) bool {
	return slices.ContainsFunc(s.nodes, func(node *corev1.Node) bool {
		return node.Name == name && (forVM && node.Spec.Unschedulable || node.Status.Conditions[0].Status != corev1.ConditionTrue)
	})
}

// pinWouldSkew reports whether the scheduler would have refused a pod its node, had it been pinned there.
// It then sees a single domain, and below minDomains it measures the skew from zero.
func pinWouldSkew(pod *corev1.Pod, scheduled map[string]*corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		selector, err := metav1.LabelSelectorAsSelector(c.LabelSelector)
		if err != nil || selector.Empty() || ptr.Deref(c.MinDomains, 1) == 1 || ptr.Deref(c.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore {
			return false
		}
		var count int32
		for _, other := range scheduled {
			if other.Spec.NodeName == pod.Spec.NodeName && other.Namespace == pod.Namespace && selector.Matches(labels.Set(other.Labels)) &&
				other.DeletionTimestamp == nil && other.Status.Phase != corev1.PodSucceeded {
				count++
			}
		}
		return count > c.MaxSkew
	})
}

// describe lists the scenario's objects, one to a line.
func (s *scenario) describe() string {
	objects := s.objects()
	for _, a := range s.arrivals {
		objects = append(objects, a.pod)
	}
	var text strings.Builder
	for _, obj := range objects {
		obj.SetManagedFields(nil)
		line, _ := json.Marshal(obj) // API types always marshal.
		fmt.Fprintf(&text, "\n%T %s", obj, line)
	}
	return text.String()
}
