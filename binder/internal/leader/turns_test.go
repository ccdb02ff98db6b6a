package leader

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
)

func TestAFloodOfWritesHoldsUpNobodyElse(t *testing.T) {
	var queue turns
	push := func(count int, obj model.Object) {
		for range count {
			queue.Push(&model.Action{After: obj})
		}
	}
	in := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: name}
	}
	push(500, &v1alpha1.GPUBudget{ObjectMeta: in("flood", "budget")})
	push(500, &v1alpha1.GPUDevice{ObjectMeta: in("flood", "flood order")})
	push(500, &corev1.Pod{ObjectMeta: in("flood", "flood pod")})
	push(1, &v1alpha1.GPUClass{ObjectMeta: in("", "class")})
	push(1, &v1alpha1.GPUDevice{ObjectMeta: in("other", "order")})
	push(1, &corev1.Pod{ObjectMeta: in("other", "pod")})

	var written []string
	for queue.Len() > 0 {
		written = append(written, queue.Pop().After.GetName())
	}
	assert.Len(t, written, 1503)
	assert.Equal(t, []int{1, 9, 63}, []int{slices.Index(written, "pod"), slices.Index(written, "order"), slices.Index(written, "class")})
}
