package webhook

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/binder/internal/state"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// behind returns an asker whose watches have shown nothing of what is stored, and the number of its Gets.
func behind(t *testing.T, delay time.Duration, stored ...client.Object) (*asker, *int) {
	scheme, gets := runtime.NewScheme(), 0
	require.NoError(t, errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	api := fake.NewClientBuilder().WithScheme(scheme).WithObjects(stored...).WithInterceptorFuncs(interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
			gets++
			select {
			case <-time.After(delay):
				return c.Get(ctx, key, obj)
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	}).Build()
	return newAsker(state.New(model.New(model.DefaultOptions())), api), &gets
}

func start(t *testing.T, a *asker, namespace, deviceName string) model.Reason {
	vmi := &virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "vm"}}
	vmi.Spec.Domain.Devices.GPUs = []virtv1.GPU{{Name: "a", DeviceName: deviceName}}
	refusal := a.ask(t.Context(), namespace, func(s model.Admission) *model.Refusal { return s.AdmitVMI(vmi) })
	return ptr.Deref(refusal, model.Refusal{}).Reason
}

func class(name string, access v1alpha1.Access) *v1alpha1.GPUClass {
	return &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, Access: access}}
}

func TestWhatTheWatchesHaveNotShownIsReadBeforeARefusal(t *testing.T) {
	a, _ := behind(t, 0, class("open", ""), class("granted", v1alpha1.AccessGranted),
		&v1alpha1.GPUDevice{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "desk"}, Spec: v1alpha1.GPUDeviceSpec{ClassName: "open"}},
		&v1alpha1.GPUBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "acme", Name: "b"}, Spec: v1alpha1.GPUBudgetSpec{Grants: []string{"granted"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "dev", Labels: map[string]string{naming.ParentLabel: "acme"}}})
	assert.Empty(t, start(t, a, "acme", "gpuberth.io/open"))
	assert.Empty(t, start(t, a, "acme", "device.gpuberth.io/desk"))
	assert.Empty(t, start(t, a, "dev", "gpuberth.io/granted"))
	assert.Equal(t, model.NotEntitled, start(t, a, "other", "gpuberth.io/granted"))
	assert.Equal(t, model.DeviceNotFound, start(t, a, "dev", "device.gpuberth.io/desk"))
}

func TestOneTenantsRefusalsWaitForNothingAndUseOnlyItsOwnReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, gets := behind(t, 0, class("open", ""))
		began := time.Now()
		for range 500 {
			require.Equal(t, model.ClassNotFound, start(t, a, "typo", "gpuberth.io/opne"))
		}
		assert.Zero(t, time.Since(began))
		assert.Equal(t, 50, *gets)
		assert.Empty(t, start(t, a, "acme", "gpuberth.io/open"))
	})
}

func TestASlowReadIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := behind(t, time.Hour, class("open", ""))
		began := time.Now()
		assert.Equal(t, model.ClassNotFound, start(t, a, "acme", "gpuberth.io/open"))
		assert.Equal(t, 250*time.Millisecond, time.Since(began))
	})
}
