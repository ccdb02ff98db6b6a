package score_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/score"
)

const gi = 1 << 30

var shape = []v1alpha1.ShapePoint{{Utilization: 50, Score: 7}, {Utilization: 10, Score: 3}, {Utilization: 20, Score: 4}}

func use(requested, allocatable int64) score.Use {
	return score.Use{Requested: requested, Allocatable: allocatable}
}

func TestEachStrategyOnOneNode(t *testing.T) {
	for strategy, want := range map[v1alpha1.Strategy]int64{v1alpha1.LeastAllocated: 26, v1alpha1.MostAllocated: 72, v1alpha1.RequestedToCapacityRatio: 70} {
		spec := &v1alpha1.Scoring{Strategy: strategy, Weights: &v1alpha1.Weights{CPU: 30, Memory: 70}, Shape: shape}
		assert.Equal(t, want, score.New(spec).Score(use(1, 8), use(8000, 9000), use(8*gi, 12*gi)), strategy)

		spec.Weights.GPU = 100
		assert.Equal(t, want, score.New(spec).Score(use(1, 0), use(8000, 9000), use(8*gi, 12*gi)), "%s: what a node lacks drops out", strategy)
		assert.Zero(t, score.New(spec).Score(use(1, 0), use(1, 0), use(1, 0)), strategy)
	}
}

func TestAShapeIsLinearBetweenItsPointsAndFlatBeyond(t *testing.T) {
	scorer := score.New(&v1alpha1.Scoring{Strategy: v1alpha1.RequestedToCapacityRatio, Shape: shape})
	for percent, want := range map[int64]int64{0: 30, 10: 30, 15: 35, 20: 40, 35: 55, 50: 70, 100: 70} {
		assert.Equal(t, want, scorer.Score(use(percent, 100), use(0, 0), use(0, 0)), "%d%%", percent)
	}
}

func TestShapedScoresLeaveOutZerosAndRoundToNearest(t *testing.T) {
	scorer := score.New(&v1alpha1.Scoring{
		Strategy: v1alpha1.RequestedToCapacityRatio, Weights: &v1alpha1.Weights{GPU: 1, CPU: 1, Memory: 5},
		Shape: []v1alpha1.ShapePoint{{}, {Utilization: 100, Score: 10}},
	})
	assert.Equal(t, int64(51), scorer.Score(use(50, 100), use(51, 100), use(0, 100)))
}

func TestTheDefaultIsMostAllocatedByGPUs(t *testing.T) {
	assert.Equal(t, int64(37), score.New(nil).Score(use(3, 8), use(9, 9), use(0, 9)))
}
