//go:build lab

package lab

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const h100ID = "10de:2330"

// Not parallel: every test uses the binder that this one replaces.
func TestHelmLeavesRunningVMsAlone(t *testing.T) {
	p := newPool(t)
	node := p.addNode(host.EightH100, agentInPod)
	// For such a name the binder writes to the webhook configuration, as helm does.
	class := p.class("h100", h100ID)
	class.Spec.ResourceName = "nvidia.com/" + class.Name
	p.Create(class)
	p.Free(class.Name, 8)
	guests := []guest{p.run("first", rig.Class(class.Name, 2))}

	rawPodsAreGated := func(ctx context.Context) error {
		raw := rig.Pod(p.name, "raw", class.Resource(), 1)
		if err := p.Client.Create(ctx, raw, client.DryRunAll); err != nil {
			return err
		}
		if !slices.Equal(raw.Spec.SchedulingGates, []corev1.PodSchedulingGate{{Name: naming.Gate}}) {
			return fmt.Errorf("a pod that asks for %s gets the gates %v", class.Resource(), raw.Spec.SchedulingGates)
		}
		return nil
	}
	stillWorks := func(after, tag string) {
		t.Log("after", after)
		p.Must(rawPodsAreGated(t.Context()))
		p.chartRuns(repository + ":" + tag)
		p.allocatable(node, class, 8)
		p.undisturbed(guests...)
		guests = append(guests, p.run("after-"+after, rig.Class(class.Name, 2)))
		p.distinct(guests...)
	}

	p.Must(deploy(t.Context(), "upgrade", "--set", "image.tag="+nextTag, "--set", "agent.privileged=false"))
	stillWorks("upgrade", nextTag)

	p.Must(helm(t.Context(), "rollback"))
	stillWorks("rollback", firstTag)

	p.Must(helm(t.Context(), "uninstall"))
	p.allocatable(node, class, 0)
	p.undisturbed(guests...)
	p.Must(deploy(t.Context(), "install"))
	p.Eventually("the new binder to lead", rawPodsAreGated)
	stillWorks("reinstall", firstTag)
}

// chartRuns waits until all the chart's pods have an image, and checks that none has crashed.
func (p *pool) chartRuns(image string) {
	p.t.Helper()
	p.Eventually("the old pods to go", func(context.Context) error {
		for _, pod := range p.chartPods("") {
			if pod.Spec.Containers[0].Image != image || pod.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("%s is %s with %s", pod.Name, pod.Status.Phase, pod.Spec.Containers[0].Image)
			}
			require.Zero(p.t, pod.Status.ContainerStatuses[0].RestartCount, pod.Name)
		}
		return nil
	})
}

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
