package cli

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// manageLayout gives the agents the rights that the chart would with that value.
func (r *test) manageLayout() {
	objects, err := r.Render(r.t.Context(), "agent.manageLayout=true")
	r.Must(err)
	role := &rbacv1.ClusterRole{}
	for _, object := range objects {
		if object.GetKind() == "ClusterRole" && object.GetName() == rig.AgentName {
			r.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, role))
		}
	}
	role.Name = "manage-layout"
	r.temporarily(role, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: rig.Namespace, Name: rig.AgentName}},
	})
}

func TestANewNodeNeedsOneLabel(t *testing.T) {
	const card = "0000:17:00.0"
	r := use(t)
	r.manageLayout()
	fresh := func(h *host.Host) { h.PCI(host.Function{Address: card, ID: "10de:20b5", Group: 20, Driver: "nvidia"}) }
	node := r.AddNode(rig.NodeSpec{Name: "new", Host: fresh, AgentFlags: []string{"--manage-layout"}})
	r.AddNode(rig.NodeSpec{Name: "unmanaged", Host: fresh})
	ctx, cancel := context.WithCancel(context.Background())
	kernel, stopped := host.Run(ctx, node.Host, nil, "vfio-pci")
	defer func() { cancel(); <-stopped }()
	apply := func(words ...string) {
		applied := r.operator.kubectl(r.operator.sees("suggest", words...).stdout, "", "apply", "-f", "-")
		require.Zero(t, applied.code, applied.stderr)
	}

	apply("kind: GPULayout", "on new, unmanaged.", "- 10de:20b5", "`kubectl label node new gpuberth.io/layout=passthrough`")
	assert.Empty(t, r.operator.ok("suggest"))
	r.operator.finds("Warning HostDriver gpunode/new", "Warning HostDriver gpunode/unmanaged", "Warning LayoutSelectsNothing gpulayout/passthrough")
	assert.Empty(t, kernel.Events())

	for _, name := range []string{"new", "unmanaged"} {
		r.EditNode(name, func(n *corev1.Node) { n.Labels["gpuberth.io/layout"] = "passthrough" })
	}
	apply("name: a100")
	said := r.operator.finds("Error HostDriver gpunode/unmanaged", "Error LayoutNotManaged gpulayout/passthrough")
	assert.Contains(t, said, "the agents on unmanaged do not set cards up => upgrade the chart with --set agent.manageLayout=true")
	r.operator.sees("nodes new", "layout passthrough: 1 card done")
	vm := rig.VM(acme, "first", rig.Class("a100", 1), rig.Hold())
	r.Create(vm)
	assert.Equal(t, []string{card}, rig.Addresses(r.Running(vm)))
	kernel.Events()

	// The VM, and then its hold, keep the card as it is.
	layout := &v1alpha1.GPULayout{ObjectMeta: metav1.ObjectMeta{Name: "passthrough"}}
	r.Edit(layout, func() {
		layout.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "new"}
		layout.Spec.Cards[0].Mode, layout.Spec.Cards[0].Profile = v1alpha1.ModeVGPU, "A100-40C"
	})
	r.operator.sees("nodes new", card+"  as many of A100-40C as fit  Waiting  InUse: it is in use by pod tenant-acme/virt-launcher-first")
	r.StopVM(vm)
	r.operator.sees("nodes new", "Held: this node needs 1 of class a100, for the GPUDevice tenant-acme/first-gpu-0")
	said = r.operator.finds("Error HostDriver gpunode/unmanaged", "Warning LayoutWaiting gpunode/new")
	assert.Contains(t, said, card+" is to be as many of A100-40C as fit, by gpulayout/passthrough: Held")
	assert.Empty(t, kernel.Events())

	r.Delete(vm)
	r.operator.sees("nodes new", "NoVGPUDriver: its driver lists no vGPU types")
	assert.Equal(t, []string{"unbind " + card, "bind " + card + " nvidia"}, kernel.Events())
}
