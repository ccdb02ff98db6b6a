package install

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

func TestAgentWritesOnlyTheStatusOfItsOwnGPUNode(t *testing.T) {
	r := use(t)
	install(t)
	gpuNode := func(name string) *v1alpha1.GPUNode {
		return &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	r.Create(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "own"}}, gpuNode("other"))
	agent := func(node string) client.Client {
		account, err := cluster.ServiceAccount(t.Context(), r.Admin, rig.Namespace, rig.AgentName, node)
		r.Must(err)
		c, err := rig.NewClient(account)
		r.Must(err)
		return c
	}
	own, nowhere := agent("own"), agent("")
	report := client.RawPatch(types.MergePatchType, []byte(`{"status": {"offered": 8}}`))
	const refusal = "only the GPUNode of the node that it runs on"
	r.Eventually("the policy to hold", func(ctx context.Context) error {
		if err := own.Create(ctx, gpuNode("new"), client.DryRunAll); err == nil || !strings.Contains(err.Error(), refusal) {
			return fmt.Errorf("creating another node's: %w", err)
		}
		return nil
	})

	ctx := t.Context()
	assert.NoError(t, own.Create(ctx, gpuNode("own")))
	assert.NoError(t, own.Status().Patch(ctx, gpuNode("own"), report))
	assert.ErrorContains(t, own.Status().Patch(ctx, gpuNode("other"), report), refusal)
	assert.ErrorContains(t, nowhere.Status().Patch(ctx, gpuNode("own"), report), refusal)
	assert.ErrorContains(t, own.Patch(ctx, gpuNode("own"), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"cordoned": null}}`))), "cannot patch")
	assert.ErrorContains(t, own.Delete(ctx, gpuNode("own")), "cannot delete")
}

// may waits until an account has, or lacks, each right. A right is "verb resource.group name", in gpuberth's namespace.
func may(r *rig.Test, account string, rights map[string]bool) {
	for right, want := range rights {
		words := append(strings.Fields(right), "")
		resource, group, _ := strings.Cut(words[1], ".")
		r.Eventually(fmt.Sprintf("%q to be %t for %s", right, want, account), func(ctx context.Context) error {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:" + rig.Namespace + ":" + account, Groups: []string{"system:authenticated"},
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: rig.Namespace, Verb: words[0], Group: group, Resource: resource, Name: words[2]},
			}}
			if err := r.Client.Create(ctx, review); err != nil || review.Status.Allowed == want {
				return err
			}
			return fmt.Errorf("it is %+v", review.Status)
		})
	}
}

func TestRightsFollowTheValues(t *testing.T) {
	r := use(t)
	const webhooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
	install(t)
	may(r, rig.BinderName, map[string]bool{
		"update secrets gpuberth-binder-tls": true, "list secrets": false, "create secrets": false, "watch secrets another": false,
		"update " + webhooks + " gpuberth": true, "patch " + webhooks + " another": false, "list " + webhooks: false,
		"patch kubevirts.kubevirt.io": true, "create pods": false, "patch nodes": false, "patch gpubudgets.gpuberth.io": false,
	})
	may(r, rig.AgentName, map[string]bool{"list pods": false, "patch nodes": false, "list secrets": false, "patch gpuclasses.gpuberth.io": false})
	may(r, "anyone", map[string]bool{"list gpuclasses.gpuberth.io": true, "list gpunodes.gpuberth.io": false, "list gpudevices.gpuberth.io": false})

	for _, object := range render(t, "--show-only", "templates/binder-rbac.yaml", "--set", "kubevirt.managePermittedHostDevices=false,certManager.enabled=true") {
		apply(t, object)
	}
	may(r, rig.BinderName, map[string]bool{
		"watch secrets gpuberth-binder-cert-manager": true, "update secrets gpuberth-binder-cert-manager": false, "watch secrets gpuberth-binder-tls": false,
		"update " + webhooks + " gpuberth": false, "patch kubevirts.kubevirt.io": false,
	})
}
