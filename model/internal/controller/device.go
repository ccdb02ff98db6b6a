package controller

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/status"
	"github.com/gpuberth/gpuberth/model/internal/write"
	"github.com/gpuberth/gpuberth/naming"
)

// createTimeout is how long a creation is counted on. A watch that has to list
// again never shows a device that was created and deleted meanwhile.
const createTimeout = time.Minute

// createTemplate makes the device for a VMI's class entries. It takes the lowest free name,
// so a tenant's own device is never adopted.
func createTemplate(c *cycle, vmi *state.VMI, ref message.Reference) {
	key := object.Key{Namespace: vmi.Key.Namespace}
	for n := 0; key.Name == "" || c.view.Devices.ByKey[key] != nil; n++ {
		key.Name = naming.TemplateDevice(vmi.Key.Name, n)
	}
	d, changes := c.state.AddDevice(&v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name,
			Labels:          map[string]string{naming.TemplateLabel: "true"},
			Finalizers:      []string{naming.Finalizer},
			OwnerReferences: []metav1.OwnerReference{templateOwner(c.view, vmi)},
		},
		Spec: v1alpha1.GPUDeviceSpec{ClassName: ref.Class, Count: new(int32(ref.Count))}, // At most message.MaxUnits.
	})
	c.Apply(changes)
	sendDevice(c, d)
}

// templateOwner is the VM if that holds its GPUs, and otherwise the VMI.
func templateOwner(v *state.View, vmi *state.VMI) metav1.OwnerReference {
	kind, uid := virtv1.VirtualMachineInstanceGroupVersionKind, vmi.UID
	if vm := v.VMs.Get(vmi.Key, vmi.VM); vm != nil && vm.Hold && !vmi.Preemptible() {
		kind, uid = virtv1.VirtualMachineGroupVersionKind, vm.UID
	}
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: vmi.Key.Name, UID: uid, Controller: new(true)}
}

func writeDevice(c *cycle, d *state.Device) {
	if d.Write.Is(write.Create) && !c.now.Before(d.Object.CreationTimestamp.Add(createTimeout)) {
		d.Write.Settle()
	}
	sendDevice(c, d)
	if d.Write.Is(write.Create) {
		c.retryAt(d.Object.CreationTimestamp.Add(createTimeout))
	}
}

// sendDevice sends the next of the writes that make the stored device what has been decided.
func sendDevice(c *cycle, d *state.Device) {
	if d.Write.Busy() {
		return
	}
	action := &write.Action{Before: d.Object}
	if !d.Stored {
		after := d.Object.DeepCopy()
		d.Object.CreationTimestamp, after.CreationTimestamp = metav1.NewTime(c.now), metav1.Time{}
		action.Verb, action.Before, action.After = write.Create, nil, after
	} else if after := cmp.Or(withOwnerAndFinalizer(c.view, d), withMoveMark(d)); after != nil {
		action.Verb, action.After = write.Update, after
	} else {
		if d.Target().Occupies() {
			d.EarmarkExpiredAt = time.Time{}
		}
		s := status.Device(c.view, d, c.now)
		if d.Settled() && equality.Semantic.DeepEqual(&s, &d.Object.Status) {
			return
		}
		after := d.Object.DeepCopy()
		after.Status = s
		action.Verb, action.After = write.UpdateStatus, after
	}
	action.Subject = deviceSubject(c.view, d)
	c.send(&d.Write, action)
}

func deviceSubject(v *state.View, d *state.Device) corev1.ObjectReference {
	if vmis := v.VMIs.Wanting(d); d.Template && len(vmis) > 0 {
		return vmis[0].Subject()
	}
	return referTo("GPUDevice", d.Object)
}

// withOwnerAndFinalizer gives a device its finalizer before it is attached, and gives a template
// device to its VM once that holds its GPUs. It returns nil if neither is needed.
func withOwnerAndFinalizer(v *state.View, d *state.Device) *v1alpha1.GPUDevice {
	needsFinalizer := d.Target().Attached() && !slices.Contains(d.Object.Finalizers, naming.Finalizer)
	vmi := v.VMIs.ByKey[d.OwnerKey()]
	needsOwner := d.Template && vmi != nil && d.Owner.UID == vmi.UID && templateOwner(v, vmi).UID != vmi.UID
	if d.Object.DeletionTimestamp != nil || !needsFinalizer && !needsOwner {
		return nil
	}
	after := d.Object.DeepCopy()
	if needsFinalizer {
		after.Finalizers = append(after.Finalizers, naming.Finalizer)
	}
	if needsOwner {
		after.OwnerReferences = []metav1.OwnerReference{templateOwner(v, vmi)}
	}
	return after
}
