package admission

import (
	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/placement"
	"github.com/gpuberth/gpuberth/model/internal/quota"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
)

// maxPending is how many devices of its own a tenant may have Pending in one namespace.
const maxPending = 1000

// CheckDevice judges a tenant's new device. It is refused if it breaks a budget or lacks a grant.
// One that lacks only capacity or its class is admitted, and waits.
func CheckDevice(v *state.View, obj *v1alpha1.GPUDevice) (no *refusal.Refusal, admitted bool) {
	if len(v.Devices.Pending[obj.Namespace]) >= maxPending {
		return refusal.New(refusal.TooManyOrders, "namespace %s has %d Pending GPUDevices, which is the most that one may have; "+
			"delete some, or wait until they have bound", obj.Namespace, maxPending), false
	}
	// Whatever status it comes with is not stored.
	d := v.NewDevice(&v1alpha1.GPUDevice{ObjectMeta: obj.ObjectMeta, Spec: obj.Spec})
	devices := []*state.Device{d}
	orders := quota.Request{Namespace: obj.Namespace, Orders: quota.OrdersOf(devices)}
	if no := quota.Check(v, orders); no != nil {
		orders.MayEvict = true
		if no.Reason == refusal.OverBudget && quota.Check(v, orders) == nil {
			no.Message += " (preemptible VMs have the rest, and only a guaranteed VM's start takes it back from them)"
		}
		return no, no.Reason == refusal.ClassNotFound && d.Class == nil
	}
	if d.Class.Pool == nil {
		return nil, true // Only a lookup has shown the class, so its nodes are not known.
	}
	search := placement.Search{View: v, Request: &placement.Request{Devices: devices}}
	for range search.Ranked(&placement.Diagnosis{}) {
		return nil, true
	}
	return placement.NoCapacity(v, search.Request), true
}
