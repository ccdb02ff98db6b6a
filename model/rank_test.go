package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

func TestAClassSaysHowItsNodesScore(t *testing.T) {
	half := []v1alpha1.ShapePoint{{}, {Utilization: 50, Score: 10}, {Utilization: 100}}
	for name, c := range map[string]struct {
		scoring *v1alpha1.Scoring
		want    string
	}{
		"by default the fullest":            {nil, "full"},
		"the emptiest, and the lower name":  {&v1alpha1.Scoring{Strategy: v1alpha1.LeastAllocated}, "busy"},
		"the nearest to half":               {&v1alpha1.Scoring{Strategy: v1alpha1.RequestedToCapacityRatio, Shape: half}, "half"},
		"the fullest by CPU":                {&v1alpha1.Scoring{Weights: &v1alpha1.Weights{GPU: 1, CPU: 3}}, "busy"},
		"the emptiest by both":              {&v1alpha1.Scoring{Strategy: v1alpha1.LeastAllocated, Weights: &v1alpha1.Weights{GPU: 1, CPU: 1}}, "empty"},
		"what the nodes lack counts for no": {&v1alpha1.Scoring{Weights: &v1alpha1.Weights{GPU: 1, Memory: 100}}, "full"},
	} {
		for kind, order := range map[string]func(*world){
			"VM":     func(w *world) { w.run("x", h100s(1)) },
			"device": func(w *world) { w.device(acme, "x-gpu-0", "h100", 1) },
		} {
			w := newWorld(t)
			w.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.Scoring = c.scoring })
			for node, held := range map[string]int{"empty": 0, "busy": 0, "half": 3, "full": 7} {
				w.node(node, 8, func(n *corev1.Node) { delete(n.Status.Allocatable, "memory") })
				if held > 0 {
					w.device("other", node, "h100", held, in(v1alpha1.PhaseBound, node))
				}
			}
			w.runningPod("other", "web", "busy", 0, cpus(60))
			order(w)
			w.settle()
			assert.Equal(t, c.want, w.getDevice("x-gpu-0").Status.NodeName, "%s, for a %s", name, kind)
		}
	}
}
