//go:build lab

package lab

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const h100ID = "10de:2330"

func TestVMsStartAfterRestartsOfKubeletAndTheAgent(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	node := p.addNode(host.EightH100, agentInPod)
	class := p.class("h100", h100ID)
	p.Create(class)
	p.allocatable(node, class, 8)
	p.Free(class.Name, 8)
	first := p.run("first", rig.Class(class.Name, 2))
	p.unit(node, first.addresses[0], usedBy(first))

	p.Must(node.stop("kubelet", syscall.SIGTERM))
	p.Must(node.startKubelet())
	p.allocatable(node, class, 8)
	second := p.run("second", rig.Class(class.Name, 2))

	agent := p.chartPods(node.Name)
	require.Len(t, agent, 1)
	assert.Zero(t, agent[0].Status.ContainerStatuses[0].RestartCount, "the agent outlives kubelet")
	p.Delete(&agent[0])
	p.Gone(&agent[0])
	p.allocatable(node, class, 8)
	third := p.run("third", rig.Class(class.Name, 4))

	p.distinct(first, second, third)
	p.undisturbed(first, second)
	p.Free(class.Name, 0)
	p.StopVM(first.vm)
	p.Free(class.Name, 2)
	assert.ElementsMatch(t, first.addresses, p.run("fourth", rig.Class(class.Name, 2)).addresses)
}

func TestVGPUsReachTheirContainers(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.addNode(func(h *host.Host) { host.L40SVirtualFunctions(h); host.T4MDevs(h) }, agentInPod)
	for _, kind := range []struct {
		name, profile, variable string
		units                   int64
	}{
		{"vf", "L40S-24Q", "PCI_RESOURCE_GPUBERTH_IO_%s-VF", 4},
		{"mdev", "T4-4Q", "MDEV_PCI_RESOURCE_GPUBERTH_IO_%s-MDEV", 8},
	} {
		class := p.class(kind.name)
		class.Spec.Mode, class.Spec.Match.Profiles = v1alpha1.ModeVGPU, []string{kind.profile}
		p.Create(class)
		p.Free(class.Name, kind.units)
		g := p.run(kind.name, rig.Class(class.Name, 1))
		assert.Equal(t, []string{fmt.Sprintf(kind.variable, strings.ToUpper(p.name)) + "=" + g.addresses[0]},
			regexp.MustCompile(".*PCI_RESOURCE.*").FindAllString(p.exec(g, "env"), -1))
	}
}

// chartPods returns the chart's pods on a node, or for "" on all.
func (p *pool) chartPods(node string) []corev1.Pod {
	p.t.Helper()
	var pods corev1.PodList
	options := []client.ListOption{client.InNamespace(rig.Namespace)}
	if node != "" {
		options = append(options, client.MatchingFields{"spec.nodeName": node})
	}
	p.Must(p.Client.List(p.t.Context(), &pods, options...))
	return pods.Items
}
