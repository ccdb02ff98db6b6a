package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

func TestTheGPUNodeShowsEachUnitAndWhoHasIt(t *testing.T) {
	t.Parallel()
	n := serving(t, host.L40SVirtualFunctions, vgpu(gpu, "L40S-24Q"))
	require.Equal(t, []string{vf}, n.admit("virt-launcher-a", gpu, 1))
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) {
		assert.Equal(c, v1alpha1.Unit{
			ID: vf, Type: "VF", PCIID: "10de:26b9", Model: "L40S", Card: card, Profile: "L40S-24Q",
			NUMANode: new(int32(0)), IOMMUGroup: new(int32(74)), DeviceNodes: []string{"/dev/vfio/vfio", "/dev/vfio/74"},
			Class: n.name + "-a", Healthy: true, UsedBy: &v1alpha1.PodReference{Namespace: "tenant", Pod: "virt-launcher-a"},
		}, unitOf(c, status, vf))
		status.Units = nil
		assert.Equal(c, v1alpha1.GPUNodeStatus{Offered: 4, Used: 1}, status)
	})
	n.kubelet.Release("tenant", "virt-launcher-a")
	n.awaitUnit(vf, func(c *assert.CollectT, u v1alpha1.Unit) { assert.Nil(c, u.UsedBy) })
}

func TestTheGPUNodeIsOwnedByItsNodeAndIsPutRight(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	whole := func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) { assert.EqualValues(c, 4, status.Offered) }
	n.awaitStatus(whole)
	gpuNode := n.gpuNode()
	require.NoError(t, api.Status().Patch(t.Context(), gpuNode, client.RawPatch(types.MergePatchType, []byte(`{"status": {"offered": 9}}`))))
	require.Len(t, gpuNode.OwnerReferences, 1)
	assert.Equal(t, "Node/"+n.name, gpuNode.OwnerReferences[0].Kind+"/"+gpuNode.OwnerReferences[0].Name)
	n.awaitStatus(whole)
	require.NoError(t, api.Delete(t.Context(), gpuNode))
	n.awaitStatus(whole)
}

func TestAnAgentMayWriteOnlyItsOwnGPUNode(t *testing.T) {
	t.Parallel()
	n := newNode(t, host.NoGPU)
	asAgent, err := client.New(n.config, client.Options{Scheme: api.Scheme()})
	require.NoError(t, err)
	n.await(func(c *assert.CollectT) {
		err := asAgent.Create(t.Context(), &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: "another"}}, client.DryRunAll)
		assert.ErrorContains(c, err, "only the GPUNode of the node that it runs on")
	})
}

func TestACardFollowsItsDriverWithNoRestart(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	n.host.Unbind(h100A)
	n.awaitReason(h100A, "NoDriver", "driverctl set-override "+h100A)
	n.awaitOffered(gpu, h100B, l40sA, l40sB)
	n.host.Bind(h100A, "vfio-pci")
	n.awaitOffered(gpu, n.all()...)
	n.host.Remove(l40sB)
	n.awaitOffered(gpu, h100A, h100B, l40sA)
	n.awaitReason(l40sB, "Missing", "has gone from the host")
}

func TestANodeWithOnlyAConsoleGetsItsGPUNodeWithItsFirstGPU(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(h *host.Host) {
		h.PCI(host.Function{Address: "0000:03:00.0", ID: "1a03:2000", Group: 3, Driver: "ast", Class: host.VGA})
	})
	n.class("a", vgpu(gpu, "T4-4Q"))
	n.run()
	n.await(func(c *assert.CollectT) { assert.Contains(c, n.state(), gpu) })
	assert.Never(t, func() bool {
		return !apierrors.IsNotFound(api.Get(t.Context(), client.ObjectKey{Name: n.name}, n.gpuNode()))
	}, time.Second, 100*time.Millisecond)

	// /dev/vfio does not exist until now.
	host.T4MDevs(n.host)
	n.awaitOffered(gpu, n.all()...)
	n.awaitReason("0000:03:00.0", "HostDriver", "console")
}

func TestCordoningACardOrAUnitTakesItOutOfService(t *testing.T) {
	t.Parallel()
	n := serving(t, host.T4MDevs, vgpu(gpu, "T4-4Q"))
	all := n.all()
	require.Equal(t, all[:1], n.admit("vm", gpu, 1))
	n.cordon(all[0], "0000:AF:00.0")
	n.awaitOffered(gpu, all[:4]...) // The first counts for as long as its VM runs.
	n.awaitReason(all[7], "Cordoned", "0000:af:00.0 is cordoned")
	n.awaitUnit(all[0], func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotNil(c, u.UsedBy, "its VM runs on") })
	n.cordon()
	n.awaitOffered(gpu, all...)

	err := api.Patch(t.Context(), n.gpuNode(), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"cordoned": ["af:00.0"]}}`)))
	assert.ErrorContains(t, err, "whole PCI address")
}

func TestClassesFollowTheNodesLabels(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}}
	n.patch(object, `{"metadata": {"labels": {"node": null}}}`)
	n.awaitOffered(gpu)
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) { assert.EqualValues(c, 4, status.Unmatched) })
	n.patch(object, `{"metadata": {"labels": {"node": %q}}}`, n.name)
	n.awaitOffered(gpu, n.all()...)
}

func TestTwoClassesWithOneResourceNameAreNeitherServed(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	rival := n.class("b", v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, ResourceName: gpu})
	n.awaitOffered(gpu)
	n.awaitReason(h100A, "ClassConflict", n.name+"-a and "+n.name+"-b")
	require.NoError(t, api.Delete(t.Context(), rival))
	n.awaitOffered(gpu, n.all()...)
}

func TestAClassIsServedUntilItHasGone(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	class := n.class("a", passthrough(gpu, "10de:2330"))
	n.patch(class, `{"metadata": {"finalizers": ["gpuberth.io/in-use"]}}`)
	require.NoError(t, api.Delete(t.Context(), class))
	n.run()
	n.awaitOffered(gpu, h100A, h100B)
	n.patch(class, `{"metadata": {"finalizers": null}}`)
	n.awaitOffered(gpu)
	n.await(func(c *assert.CollectT) { assert.Equal(c, []string{"kubelet.sock"}, n.sockets()) })
}

func TestAnIdleAgentWritesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	class := n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitOffered(gpu, h100A, h100B)
	n.awaitStatus(func(c *assert.CollectT, status v1alpha1.GPUNodeStatus) { assert.EqualValues(c, 2, status.Offered) })
	stop()
	n.awaitOffered(gpu)

	// None of this changes the inventory: a restart, statuses of others, an unrelated class, a rescan.
	since := time.Now()
	n.run()
	n.awaitOffered(gpu, h100A, h100B)
	require.NoError(t, api.Status().Patch(t.Context(), class, client.RawPatch(types.MergePatchType, []byte(`{"status": {"free": 2}}`))))
	n.host.Write("dev/vfio/vfio", "")
	n.class("unrelated", passthrough(other, "1002:74a1"))
	n.await(func(c *assert.CollectT) { assert.Contains(c, n.state(), other) })
	assert.Never(t, func() bool {
		writes, err := plane.Writes(namespace, account, since)
		for _, write := range writes {
			if write.Name == n.name {
				return true
			}
		}
		return err != nil
	}, 2*time.Second, 500*time.Millisecond)
}
