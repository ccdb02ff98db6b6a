package tenants_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func (c cloud) unwritable(kind, namespace, name string) {
	c.t.Helper()
	leader := c.Leader()
	c.Eventually("the metric to name "+name, func(ctx context.Context) error {
		text, _ := leader.Metrics(ctx) // With an error it says nothing.
		return lacks(text, fmt.Sprintf("gpuberth_unwritable{kind=%q,name=%q,namespace=%q} 1", kind, name, namespace))
	})
}

func TestObjectsThatCannotBeWrittenStopNoTakeover(t *testing.T) {
	c := use(t)
	full := rig.Device(ops, "full", "h100", 9)
	full.Annotations = map[string]string{"pad": strings.Repeat("x", validation.TotalAnnotationSizeLimitB-10)}
	c.admitted(c.Client, full)
	c.HangWrites(t, other, "gpudevices", "gpudevices/status")
	for i := range 40 {
		c.admitted(c.Client, rig.Device(other, fmt.Sprint("hangs-", i), "l40s-24q", 1))
	}
	mend := c.RefuseWrites(t, dev, "gpudevices", "gpudevices/status")
	refused := rig.Device(dev, "refused", "h100", 8)
	c.admitted(c.Client, refused)

	c.RestartBinders()
	for _, name := range []string{"a", "b"} {
		assert.Len(t, rig.Addresses(c.Running(c.vm(acme, name, rig.Class("h100", 8)))), 8)
	}
	c.unwritable("GPUDevice", ops, "full")
	c.unwritable("GPUDevice", other, "hangs-0")
	c.unwritable("GPUDevice", dev, "refused")
	assert.Contains(t, c.Event(refused, "WriteFailed"), "binder.example.com")

	mend()
	c.Delete(rig.VM(acme, "a"))
	c.Until("the order to bind", refused, func() bool { return refused.Status.Phase == v1alpha1.PhaseBound })
}

func TestAPodThatCannotBePinnedGivesItsGPUsBack(t *testing.T) {
	c := use(t)
	c.order(acme, "held", "h100", 8, "gpu-1")
	c.RefuseWrites(t, other, "pods")
	stuck := c.vm(other, "stuck", rig.Class("h100", 8))
	c.waits(stuck, "Unwritable", "refuses the binder's writes to the pod")
	c.runs(c.vm(acme, "next", rig.Class("h100", 8)), "gpu-2", 8)
}

func TestABorrowerThatCannotBeDeletedIsEvictedThroughItsPod(t *testing.T) {
	c := use(t)
	c.order(acme, "held", "h100", 8, "gpu-1")
	c.runs(c.vm(other, "borrower", rig.Class("h100", 8), rig.Preemptible()), "gpu-2", 8)
	c.RefuseWrites(t, other, "virtualmachineinstances")
	c.runs(c.vm(acme, "owner", rig.Class("h100", 8)), "gpu-2", 8)
}

func TestAPodWithTooManyRulesIsRefused(t *testing.T) {
	c := use(t)
	pod := rig.Pod(acme, "tangled", "gpuberth.io/h100", 1)
	for i := range 2000 {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: fmt.Sprint("k", i), Operator: corev1.TolerationOpExists})
	}
	c.refused(c.Tenant(acme), pod, "InvalidRequest", "and 1024 is the most")
}

func TestAHoldKeepsItsVMsCPU(t *testing.T) {
	c := use(t)
	node := &corev1.Node{}
	node.Name = "gpu-1"
	c.Get(node)
	cpus := func(eighths int64) rig.VMOption {
		return rig.CPU(fmt.Sprint(node.Status.Allocatable.Cpu().MilliValue()*eighths/8, "m"))
	}
	held := c.vm(acme, "held", rig.Class("h100", 4), rig.Hold(), cpus(2), rig.OnNode("gpu-1"))
	c.runs(held, "gpu-1", 4)
	c.StopVM(held)
	c.waits(c.vm(other, "large", rig.Class("h100", 1), cpus(7), rig.OnNode("gpu-1")), "NoFit", "beside what idle holds keep")

	// A pod with no GPU is not the binder's to stop.
	web := rig.Pod(other, "web", "", 0)
	web.Spec.NodeName = "gpu-1"
	web.Spec.Containers[0].Resources.Requests = rig.VM("", "", cpus(7)).Spec.Template.Spec.Domain.Resources.Requests
	c.Create(web)
	c.says(templateOf(held, 0), "NoFit", "its VM could not start on node gpu-1")
	c.Delete(web)
	c.StartVM(held)
	c.runs(held, "gpu-1", 4)
}
