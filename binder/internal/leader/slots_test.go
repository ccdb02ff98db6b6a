package leader

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/model"
)

func TestANamespaceWhoseWritesFailGetsFewSlotsAndLosesNoWrite(t *testing.T) {
	in := func(namespace string) *model.Action {
		return &model.Action{After: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}}
	}
	s := newSlots()
	var flying []*model.Action
	offer := func(actions ...*model.Action) {
		for _, action := range actions {
			if s.take(action) {
				flying = append(flying, action)
			}
		}
	}
	for range 100 {
		offer(in("failing"))
	}
	assert.Len(t, flying, writers)
	other := in("other")
	assert.True(t, s.take(other))
	s.free(other, landed)

	tried := 0
	for ; len(flying) > 0; tried++ {
		first := flying[0]
		flying = flying[1:]
		offer(s.free(first, refused)...)
		assert.LessOrEqual(t, len(flying), max(writers-tried-1, failingSlots))
	}
	assert.Equal(t, 100, tried)
	assert.Empty(t, s.byNamespace)
}
