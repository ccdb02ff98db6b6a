//go:build lab

package lab

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestACordonUnderOneVMLeavesTheOtherHoldItsCards(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	node := p.addNode(cards(h100ID, h100ID, h100ID), agentAsProcess)
	class := p.class("h100", h100ID)
	p.Create(class, rig.Device(p.name, "held", class.Name, 2))
	a := p.run("a", rig.Class(class.Name, 1))
	before := p.DeviceIn(p.name, "held", v1alpha1.PhaseBound)

	inventory := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}
	p.Edit(inventory, func() { inventory.Spec.Cordoned = a.addresses })
	p.unit(node, a.addresses[0], withheld("Cordoned"))
	p.Must(node.stop("agent", syscall.SIGKILL))
	p.Must(node.stop("kubelet", syscall.SIGKILL))
	p.Must(node.startKubelet())
	p.Must(node.startAgent(t.Context()))
	p.allocatable(node, class, 3)

	b := p.createVM("b", rig.NamedDevice("held"))
	addresses := rig.Addresses(p.Running(b))
	assert.Len(t, addresses, 2)
	assert.NotContains(t, addresses, a.addresses[0])
	assert.Equal(t, before.Status.BoundAt, p.DeviceIn(p.name, "held", v1alpha1.PhaseAttached).Status.BoundAt)
	p.undisturbed(a)
	p.StopVM(a.vm)
	p.allocatable(node, class, 2)
}
