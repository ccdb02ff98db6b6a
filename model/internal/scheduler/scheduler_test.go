package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/options"
	"github.com/gpuberth/gpuberth/model/internal/placement"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/scheduler"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/wake"
	"github.com/gpuberth/gpuberth/naming"
)

const gpu = "example.com/gpu"

var now = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

// cluster is a state with no controller. It has one node with four units, and a gated pod that asks for some.
func cluster(count int64, more ...object.Object) (*state.State, *placement.Request) {
	s := state.New(options.Default())
	key := object.Key{Namespace: "acme", Name: "job"}
	for _, obj := range append([]object.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "acme"}},
		&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "t4"}, Spec: v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, ResourceName: gpu}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}, Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"pods": resource.MustParse("110"), gpu: resource.MustParse("4")},
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: corev1.PodSpec{
			SchedulingGates: []corev1.PodSchedulingGate{{Name: naming.Gate}},
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{gpu: *resource.NewQuantity(count, resource.DecimalSI)},
			}}},
		}},
	}, more...) {
		s.Set(obj)
	}
	request, _ := scheduler.RequestFor(&s.View, s.Pods.ByKey[key])
	return s, request
}

func TestAnAnswerTakesNothing(t *testing.T) {
	s, request := cluster(3)
	for range 2 {
		outcome := scheduler.Start(&s.View, request, now)
		require.Nil(t, outcome.Blocked)
		assert.Equal(t, "n1", outcome.Node.Name)
	}
	assert.Equal(t, int64(4), s.Units(s.Nodes["n1"], gpu).Free())
}

func TestAPodIsNotInItsOwnWay(t *testing.T) {
	s, request := cluster(3)
	s.AssumePod(request.Pod, "n1", nil)

	assert.Nil(t, scheduler.Start(&s.View, request, now).Blocked)
	assert.Equal(t, int64(1), s.Units(s.Nodes["n1"], gpu).Free(), "the question has left it on its node")
}

func TestALackOfRoomWaitsForUnits(t *testing.T) {
	s, request := cluster(3)
	taken := s.Suppose(ledger.Entry{Kind: ledger.Guaranteed, Name: gpu, Account: "n1", Count: 2})

	outcome := scheduler.Start(taken, request, now)
	require.NotNil(t, outcome.Blocked)
	assert.True(t, outcome.LacksRoom)
	assert.Equal(t, "NoCapacity: no room: needs, on one node, 3 of example.com/gpu (2 free in all, at most 2 on one node); "+
		"it goes ahead when enough units are freed or added", outcome.Blocked.String())
	assert.Contains(t, outcome.Blocked.WakeOn, wake.On(wake.UnitsFreed, gpu))
}

func TestAQuotaRefusalWaitsForItsNamespace(t *testing.T) {
	s, request := cluster(3, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "gpus"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"requests." + gpu: resource.MustParse("2")}},
	}, &v1alpha1.GPUBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "gpus"}, Spec: v1alpha1.GPUBudgetSpec{Total: new(int32(8))},
	})

	outcome := scheduler.Start(&s.View, request, now)
	require.NotNil(t, outcome.Blocked)
	assert.False(t, outcome.LacksRoom)
	assert.Equal(t, refusal.OverBudget, outcome.Blocked.Reason)
	assert.Contains(t, outcome.Blocked.WakeOn, wake.On(wake.Limits, "acme"))
}
