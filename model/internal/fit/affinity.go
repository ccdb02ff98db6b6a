package fit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/model/internal/index"
)

// term is a required pod affinity or anti-affinity term.
type term struct {
	selector          labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // may be nil
	topologyKey       string
	size              int
}

func newTerms(namespace string, specs []corev1.PodAffinityTerm) []term {
	var terms []term
	size := 0
	for _, spec := range specs {
		size += termSize(&spec)
		if size > maxPodRules {
			break
		}
		t := term{selector: selectorOf(spec.LabelSelector), namespaces: spec.Namespaces, topologyKey: spec.TopologyKey, size: termSize(&spec)}
		if spec.NamespaceSelector != nil {
			t.namespaceSelector = selectorOf(spec.NamespaceSelector)
		} else if len(t.namespaces) == 0 {
			t.namespaces = []string{namespace}
		}
		terms = append(terms, t)
	}
	return terms
}

func selectorOf(spec *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func namespacesOf(terms []term) []string {
	var namespaces []string
	for _, t := range terms {
		if t.namespaceSelector != nil {
			return []string{anyNamespace}
		}
		namespaces = append(namespaces, t.namespaces...)
	}
	return namespaces
}

func (c *Cluster) matches(t term, pod *Pod) bool {
	return t.selector.Matches(pod.labels) && (slices.Contains(t.namespaces, pod.namespace) ||
		t.namespaceSelector != nil && t.namespaceSelector.Matches(c.namespaces[pod.namespace]))
}

func (c *Cluster) matchesAll(terms []term, pod *Pod) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return !c.matches(t, pod) })
}

// eachPod visits once each pod on a node that some terms could match.
func (v View) eachPod(terms []term, visit func(*Pod)) {
	size := 0
	for _, t := range terms {
		size += t.size
	}
	namespaces := maps.Keys(v.cluster.inNamespace)
	if named := namespacesOf(terms); !slices.Contains(named, anyNamespace) {
		namespaces = maps.Keys(sets.New(named...))
	}
	for namespace := range namespaces {
		v.Test(testsPerVisit/4 + len(v.cluster.inNamespace[namespace])*(testsPerVisit/4+size))
		for pod := range v.present(v.cluster.inNamespace[namespace]) {
			visit(pod)
		}
	}
}

// domains are label values by topology key.
type domains = index.Index[string, string]

// mark adds the domain that a pod is in, if its node has the key.
func (c *Cluster) mark(into domains, key string, pod *Pod) {
	if node := c.nodes[pod.node]; node != nil {
		if value, ok := node.Object.Labels[key]; ok {
			into.Add(key, value)
		}
	}
}

type affinity struct {
	required  []term
	wanted    domains
	first     bool    // no pod matches but the pod itself, which may then begin anywhere
	shunned   domains // by the pod's anti-affinity
	forbidden domains // by other pods'
	// ruledOutBy has the domains that each evictable pod rules out. They are in neither shunned nor forbidden.
	ruledOutBy map[*Pod]domains
	// lasting are the wanted domains that have a pod which cannot be evicted. wantedFor has those of each evictable pod.
	lasting   domains
	wantedFor map[*Pod]domains
}

func (v View) affinityOf(obj *corev1.Pod, pod *Pod, evictable func(*Pod) bool) affinity {
	c := v.cluster
	a := affinity{wanted: domains{}, shunned: domains{}, forbidden: domains{}, ruledOutBy: map[*Pod]domains{}, lasting: domains{}, wantedFor: map[*Pod]domains{}}
	markApart := func(into domains, ifEvictable map[*Pod]domains, key string, other *Pod) {
		if evictable(other) {
			if ifEvictable[other] == nil {
				ifEvictable[other] = domains{}
			}
			into = ifEvictable[other]
		}
		c.mark(into, key, other)
	}
	ruleOut := func(into domains, key string, other *Pod) { markApart(into, a.ruledOutBy, key, other) }
	a.required = newTerms(obj.Namespace, requiredAffinity(&obj.Spec))
	// The scheduler counts only the pods that match every affinity term.
	v.eachPod(a.required, func(other *Pod) {
		if !c.matchesAll(a.required, other) {
			return
		}
		for _, t := range a.required {
			c.mark(a.wanted, t.topologyKey, other)
			markApart(a.lasting, a.wantedFor, t.topologyKey, other)
		}
	})
	a.first = len(a.wanted) == 0 && c.matchesAll(a.required, pod)
	v.eachPod(pod.antiAffinity, func(other *Pod) {
		for _, t := range pod.antiAffinity {
			if c.matches(t, other) {
				ruleOut(a.shunned, t.topologyKey, other)
			}
		}
	})
	for _, namespace := range []string{pod.namespace, anyNamespace} {
		for other := range v.present(c.repelling[namespace]) {
			for _, t := range other.antiAffinity {
				v.Test(t.size)
				if c.matches(t, pod) {
					ruleOut(a.forbidden, t.topologyKey, other)
				}
			}
		}
	}
	return a
}

func (a affinity) filter(node *Node) string {
	for _, t := range a.required {
		if value, ok := node.Object.Labels[t.topologyKey]; !ok || !a.first && !a.wanted[t.topologyKey].Has(value) {
			return "the pod's affinity to other pods is not met"
		}
	}
	if within(a.shunned, node) {
		return "the pod's anti-affinity rules it out"
	}
	if within(a.forbidden, node) {
		return "another pod's anti-affinity rules it out"
	}
	return ""
}

func within(set domains, node *Node) bool {
	for key, values := range set {
		if value, ok := node.Object.Labels[key]; ok && values.Has(value) {
			return true
		}
	}
	return false
}
