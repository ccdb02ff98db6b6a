package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// RefuseWrites puts somebody else's webhook, which is down, before the binder's writes to some resources
// in a namespace. It stays until the test ends, or mend is called.
func (r *Test) RefuseWrites(t testing.TB, namespace string, resources ...string) (mend func()) {
	t.Helper()
	return r.obstruct(t, namespace, resources, true)
}

// HangWrites is RefuseWrites with a webhook that never answers.
func (r *Test) HangWrites(t testing.TB, namespace string, resources ...string) (mend func()) {
	t.Helper()
	return r.obstruct(t, namespace, resources, false)
}

func (r *Test) obstruct(t testing.TB, namespace string, resources []string, hangsUp bool) func() {
	t.Helper()
	r.Namespace(namespace)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	r.Must(err)
	go func() {
		for hangsUp {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			connection.Close()
		}
	}()
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "probe"}}
	webhook := func(name, condition string, timeout int32, resources ...string) admissionv1.ValidatingWebhook {
		return admissionv1.ValidatingWebhook{
			Name: name, TimeoutSeconds: &timeout, AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig:      admissionv1.WebhookClientConfig{URL: new("https://" + listener.Addr().String())},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			MatchConditions:   []admissionv1.MatchCondition{{Name: "only", Expression: condition}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.OperationAll},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: resources},
			}},
		}
	}
	config := &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "obstructs-" + namespace},
		Webhooks: []admissionv1.ValidatingWebhook{
			webhook("binder.example.com", fmt.Sprintf("request.userInfo.username.endsWith(':%s')", BinderName), 30, resources...),
			webhook("probe.example.com", "request.name == 'probe'", 1, "configmaps"),
		},
	}
	r.Create(config)
	r.Eventually("the webhook to be in the way", func(ctx context.Context) error {
		if r.Client.Create(ctx, probe.DeepCopy(), client.DryRunAll) == nil {
			return errors.New("it is not called")
		}
		return nil
	})
	mend := sync.OnceFunc(func() { r.Must(errors.Join(r.Client.Delete(context.Background(), config), listener.Close())) })
	t.Cleanup(mend)
	return mend
}
