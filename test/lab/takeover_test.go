//go:build lab

package lab

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// cards is a host with one card for each ID.
func cards(pciIDs ...string) host.Shape {
	return func(h *host.Host) {
		for i, id := range pciIDs {
			address := fmt.Sprintf("0000:%02x:00.0", 0x41+i)
			h.PCI(host.Function{Address: address, ID: id, Group: 30 + i})
			h.Offered[address] = host.Offer{Group: 30 + i, PCIID: id}
		}
	}
}

func TestEditOfMatchUnderARunningVM(t *testing.T) {
	t.Parallel()
	const pcieID, nvlID = "10de:2331", "10de:2321"
	p := newPool(t)
	node := p.addNode(cards(h100ID, h100ID, pcieID, nvlID), agentAsProcess)
	from, to := p.class("from", h100ID), p.class("to", nvlID)
	p.Create(from, to)
	p.Free(from.Name, 2)
	old := p.run("old", rig.Class(from.Name, 1))

	// The VM's card and its twin go to the other class, and a new card takes their place.
	p.Edit(from, func() { from.Spec.Match.PCIIDs = []string{pcieID} })
	p.Edit(to, func() { to.Spec.Match.PCIIDs = []string{nvlID, h100ID} })
	unit := p.unit(node, old.addresses[0], withheld("InUseElsewhere"))
	assert.Equal(t, to.Name, unit.Class)
	assert.Contains(t, unit.Message, old.pod.Name)
	p.Free(to.Name, 2)
	p.Free(from.Name, 1)
	p.distinct(old, p.run("two", rig.Class(to.Name, 2)), p.run("one", rig.Class(from.Name, 1)))

	last := p.createVM("last", rig.Class(to.Name, 1))
	p.waiting(last, "NoCapacity")
	p.undisturbed(old)
	p.StopVM(old.vm)
	assert.Equal(t, old.addresses, p.running(last).addresses)
	p.allocatable(node, from, 1)
}

func TestTakeoverFromAPluginWhoseIDsAreGroupNumbers(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	node := p.addNode(cards(h100ID, h100ID, h100ID, h100ID), agentAsProcess)
	class := p.class("h100", h100ID)
	class.Spec.ResourceName = "nvidia.com/" + p.name + "_H100"
	addresses := map[string]string{}
	for address, offer := range node.host.Offered {
		addresses[strconv.Itoa(offer.Group)] = address
	}
	stopOldPlugin := p.serveOldPlugin(node, class.Spec.ResourceName, addresses)
	p.allocatable(node, class, 4)
	old := p.run("old", rig.GPUs(class.Spec.ResourceName, 1))

	p.Create(class)
	p.unit(node, old.addresses[0], withheld("OtherPlugin"))
	stopOldPlugin()
	p.unit(node, old.addresses[0], healthy)
	p.allocatable(node, class, 4)
	p.Free(class.Name, 3)
	one := p.run("one", rig.Class(class.Name, 1))

	// The inherited ID must outlive both programs.
	p.Must(node.stop("agent", syscall.SIGKILL))
	p.Must(node.stop("kubelet", syscall.SIGKILL))
	p.Must(node.startKubelet())
	p.Must(node.startAgent(t.Context()))
	p.allocatable(node, class, 4)
	p.distinct(old, one, p.run("two", rig.Class(class.Name, 2)))

	last := p.createVM("last", rig.Class(class.Name, 1))
	p.waiting(last, "NoCapacity")
	p.undisturbed(old, one)
	p.StopVM(old.vm)
	assert.Equal(t, old.addresses, p.running(last).addresses)
}
