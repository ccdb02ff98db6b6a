package differential

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/internal/testing/promises"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

// classTaint is a taint that the class tolerates.
const classTaint = "gpus-only"

// binder is the model of one scenario. What the scheduler reads is on the API
// server, and the model sees it as stored there. The class, VMIs and devices stay in memory.
type binder struct {
	*plane
	snapshot *model.Snapshot
	checker  *promises.Checker
	memory   *store.Store
	now      time.Time
}

// ask creates a scenario and has the model answer its pods, until it refuses one.
// That one's gate is lifted with no pin, so that the scheduler may look for a node itself.
func (p *plane) ask(ctx context.Context, s *scenario) error {
	s.checker = promises.New("")
	b := &binder{plane: p, checker: s.checker, snapshot: model.New(model.DefaultOptions()), now: time.Now()}
	b.memory = store.New(b.see)
	b.memory.Put(&v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "h100"}, Spec: v1alpha1.GPUClassSpec{
		Mode: v1alpha1.ModePassthrough, ResourceName: gpu,
		Tolerations: []v1alpha1.Toleration{{Key: classTaint, Operator: "Exists"}},
	}})
	for _, obj := range p.shared {
		b.see(obj, true)
	}
	for _, obj := range s.objects() {
		if err := p.create(ctx, obj); err != nil {
			return err
		}
		b.see(obj, true)
	}
	for _, a := range s.arrivals {
		if err := b.admit(ctx, a); err != nil {
			return err
		}
		if err := b.settle(ctx, a); err != nil {
			return err
		}
		if a.pin == "" {
			a.pod.Spec.SchedulingGates = nil
			return p.client.Update(ctx, a.pod)
		}
	}
	return nil
}

func (b *binder) see(obj model.Object, exists bool) {
	store.Feed(b.snapshot)(obj, exists)
	b.checker.Observe(obj, exists)
	b.checker.CaughtUp()
}

// objects returns what is there before the first pod arrives.
func (s *scenario) objects() (objects []client.Object) {
	for _, node := range s.nodes {
		objects = append(objects, node)
	}
	for _, pod := range s.running {
		objects = append(objects, pod)
	}
	return append(objects, s.storage...)
}

func (b *binder) admit(ctx context.Context, a *arrival) error {
	if a.vm {
		vmi := &virtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: a.pod.Namespace, Name: a.pod.Name, CreationTimestamp: metav1.NewTime(b.now)}}
		for i := range a.gpus {
			vmi.Spec.Domain.Devices.GPUs = append(vmi.Spec.Domain.Devices.GPUs, virtv1.GPU{Name: fmt.Sprint("g", i), DeviceName: naming.ClassPrefix + "h100"})
		}
		if refusal := b.snapshot.AdmitVMI(vmi); refusal != nil {
			return fmt.Errorf("the VMI %s was not admitted: %s", vmi.Name, refusal.Message)
		}
		b.memory.Put(vmi)
		a.pod.Annotations = maps.Clone(vmi.Annotations)
		a.pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(vmi, virtv1.VirtualMachineInstanceGroupVersionKind)}
	}
	if refusal := b.snapshot.AdmitPod(a.pod, a.vm); refusal != nil {
		return fmt.Errorf("the pod %s was not admitted: %s", a.pod.Name, refusal.Message)
	}
	if err := b.create(ctx, a.pod); err != nil {
		return err
	}
	b.see(a.pod.DeepCopy(), true)
	return nil
}

// settle makes the model's writes until it has none, and notes its answer.
func (b *binder) settle(ctx context.Context, a *arrival) error {
	var refusal string
	for more := true; more; {
		plan := b.snapshot.Plan(b.now)
		more = len(plan.Actions) > 0 || plan.Wake.Equal(b.now)
		for _, warning := range plan.Warnings {
			refusal = fmt.Sprintf("%s: %s", warning.Reason, warning.Message)
		}
		for _, action := range plan.Actions {
			pod, ok := action.After.(*corev1.Pod)
			if !ok {
				b.memory.Apply(action, b.now)
				continue
			}
			a.pod = pod.DeepCopy()
			if err := b.client.Update(ctx, a.pod); err != nil {
				return fmt.Errorf("pinning %s: %w", pod.Name, err)
			}
			b.see(a.pod, true)
		}
	}
	if a.pin = a.pod.Annotations[naming.NodeAnnotation]; a.pin == "" {
		if a.refusal = refusal; refusal == "" {
			return fmt.Errorf("the model neither pinned %s nor said why", a.pod.Name)
		}
	}
	return nil
}
