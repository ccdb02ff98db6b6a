package agent_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

func (n *node) awaitSpec(want v1alpha1.GPUNodeSpec) {
	n.t.Helper()
	n.await(func(c *assert.CollectT) {
		gpuNode := n.gpuNode()
		require.NoError(c, api.Get(n.t.Context(), client.ObjectKeyFromObject(gpuNode), gpuNode))
		assert.Equal(c, want, gpuNode.Spec)
	})
}

// reboot is for a node whose agent is down.
func (n *node) reboot() {
	n.host.Write("proc/sys/kernel/random/boot_id", time.Now().UnixNano())
}

func TestAUnitThatIsLostUnderAVMCostsNoOther(t *testing.T) {
	t.Parallel()
	for reason, lose := range map[string]func(*node){
		"Cordoned": func(n *node) { n.cordon(h100A) },
		"NoDriver": func(n *node) { n.host.Unbind(h100A) },
		"Missing":  func(n *node) { n.host.Remove(h100A) },
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, twoModels)
			n.class("a", passthrough(gpu, "10de:2330", "10de:26b9"))
			stop := n.run()
			n.awaitOffered(gpu, n.all()...)
			require.Equal(t, []string{h100A}, n.admit("vm", gpu, 1))
			lose(n)
			n.awaitUnit(h100A, func(c *assert.CollectT, u v1alpha1.Unit) {
				assert.Equal(c, []any{false, reason, n.name + "-a", &v1alpha1.PodReference{Namespace: "tenant", Pod: "vm"}},
					[]any{u.Healthy, u.Reason, u.Class, u.UsedBy})
			})
			n.awaitSeries(`unhealthy_units{class="a",reason="` + reason + `"} 1`)
			assert.ElementsMatch(t, n.all(), n.offered(gpu))

			// Both restart, and kubelet does not know its pods yet.
			stop()
			n.kubelet.HidePods(true)
			require.NoError(t, n.kubelet.Restart())
			n.run()
			n.awaitOffered(gpu, n.all()...)
			n.kubelet.HidePods(false)

			// The next pods come before the agent can know that the first has ended.
			n.kubelet.Release("tenant", "vm")
			assert.ElementsMatch(t, []string{h100B, l40sA, l40sB}, n.admit("others", gpu, 3))
			_, err := n.tryAdmit("one too many", gpu, 1)
			require.Error(t, err)
			n.awaitOffered(gpu, h100B, l40sA, l40sB)
		})
	}
}

func TestAUnitUnderAnotherPluginsIDIsCountedThoughItIsCordoned(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	old := n.foreignPlugin(gpu, "31")
	n.awaitOffered(gpu, "31")
	n.admit("old", gpu, 1)
	old.Stop()
	gpuNode := n.gpuNode()
	gpuNode.Spec.Cordoned = []string{h100A}
	require.NoError(t, api.Create(t.Context(), gpuNode))
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitOffered(gpu, "31", h100B)
	n.kubelet.Release("tenant", "old")
	n.awaitOffered(gpu, h100B)
}

func TestACordonOutlivesTheGPUNodeAndTheNode(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.class("a", passthrough(gpu, "10de:2330"))
	stop := n.run()
	n.awaitOffered(gpu, h100A, h100B)
	n.awaitStatus(func(*assert.CollectT, v1alpha1.GPUNodeStatus) {})
	spec := v1alpha1.GPUNodeSpec{
		Cordoned: []string{h100B}, Notes: []v1alpha1.CordonNote{{ID: h100B, Reason: "RMA 4711", Since: metav1.Unix(1798761600, 0)}},
	}
	// The deletion follows too soon for a reconcile to come between.
	n.patch(n.gpuNode(), `{"spec": {"cordoned": [%q], "notes": [{"id": %[1]q, "reason": "RMA 4711", "since": "2027-01-01T00:00:00Z"}]}}`, h100B)
	require.NoError(t, api.Delete(t.Context(), n.gpuNode()))
	n.awaitSpec(spec)
	n.awaitReason(h100B, "Cordoned", h100B)

	// Both go while the node is off. This API server has no garbage collector.
	stop()
	n.awaitOffered(gpu)
	object := metav1.ObjectMeta{Name: n.name, Labels: map[string]string{"node": n.name}}
	require.NoError(t, api.Delete(t.Context(), &corev1.Node{ObjectMeta: object}))
	require.NoError(t, api.Delete(t.Context(), n.gpuNode()))
	n.reboot()
	require.NoError(t, api.Create(t.Context(), &corev1.Node{ObjectMeta: object}))
	var err error
	n.config, err = cluster.ServiceAccount(t.Context(), plane.Admin, namespace, account, n.name)
	require.NoError(t, err)
	stop = n.run()
	n.await(func(c *assert.CollectT) {
		assert.NotContains(t, n.offered(gpu), h100B)
		assert.NoError(c, api.Get(t.Context(), client.ObjectKey{Name: n.name}, n.gpuNode()))
	})
	n.awaitSpec(spec)
	n.awaitOffered(gpu, h100A)

	// A GPUNode that somebody else makes means what it says.
	stop()
	require.NoError(t, api.Delete(t.Context(), n.gpuNode()))
	restored := n.gpuNode()
	restored.Spec.Cordoned = []string{h100A}
	require.NoError(t, api.Create(t.Context(), restored))
	n.run()
	n.awaitOffered(gpu, h100B)

	// An uncordon outlives the GPUNode too.
	n.cordon()
	require.NoError(t, api.Delete(t.Context(), n.gpuNode()))
	n.awaitSpec(v1alpha1.GPUNodeSpec{})
	n.awaitOffered(gpu, h100A, h100B)
}

func TestTheCordonsAndIDsThatAReleaseSavedAreKept(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	released, err := os.ReadFile(cluster.Repository("agent/internal/state/testdata/79d8510.json"))
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Join(n.dir, "state"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "state", "state.json"), released, 0o600))
	n.host.Write("proc/sys/kernel/random/boot_id", "first")
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitSpec(v1alpha1.GPUNodeSpec{Cordoned: []string{h100B}})
	n.awaitOffered(gpu, "31")
}
