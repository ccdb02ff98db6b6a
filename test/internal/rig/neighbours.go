package rig

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/gpuberth/gpuberth/naming"
)

// Stand-ins for the programs that run beside gpuberth on some platforms.

const quotaGate = "ApplicationAwareQuotaGate"

// Quota stands in for Application Aware Quota in one namespace. It gates each new pod there,
// and lifts that gate only from a pod that has no other.
type Quota struct {
	// Full keeps every pod at the gate.
	Full atomic.Bool
}

// ApplicationAwareQuota starts a Quota that lasts for the test.
func (r *Test) ApplicationAwareQuota(t testing.TB, namespace string) *Quota {
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var pod corev1.Pod
		if err := json.Unmarshal(req.Object.Raw, &pod); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: quotaGate})
		return admission.Patched("", jsonpatch.NewOperation("add", "/spec/schedulingGates", pod.Spec.SchedulingGates))
	})})
	config := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "aaq"}, Webhooks: []admissionv1.MutatingWebhook{{
		Name: "gater.aaq.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: ptr.To(admissionv1.SideEffectClassNone),
		FailurePolicy: ptr.To(admissionv1.Ignore),
		ClientConfig: admissionv1.WebhookClientConfig{
			URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}}}
	r.Namespace(namespace)
	r.Create(config)
	t.Cleanup(func() {
		r.Must(r.Client.Delete(context.Background(), config))
		server.Close()
	})
	r.Eventually("the quota's webhook", func(ctx context.Context) error {
		probe := Pod(namespace, "probe", "", 0)
		if err := r.Client.Create(ctx, probe, client.DryRunAll); err != nil || len(probe.Spec.SchedulingGates) > 0 {
			return err
		}
		return errors.New("a pod is not gated")
	})

	quota := &Quota{}
	r.eachPod(t, namespace, func(ctx context.Context, pod *corev1.Pod) {
		if gates := pod.Spec.SchedulingGates; len(gates) == 1 && gates[0].Name == quotaGate && !quota.Full.Load() {
			pod.Spec.SchedulingGates = nil
			_ = r.Client.Update(ctx, pod) // The next round tries again.
		}
	})
	return quota
}

// SchedulingClass stands in for Cozystack's scheduler, with a class that allows one node. The pods show nothing of
// that rule. It returns the option that puts a VM in the class.
func (r *Test) SchedulingClass(t testing.TB, namespace, node string) VMOption {
	const scheduler = "cozystack-scheduler"
	r.eachPod(t, namespace, func(ctx context.Context, pod *corev1.Pod) {
		if pod.Spec.SchedulerName != scheduler || pod.Spec.NodeName != "" || len(pod.Spec.SchedulingGates) > 0 {
			return
		}
		// The next round tries again.
		if pod.Annotations[naming.NodeAnnotation] == node {
			_ = r.Client.SubResource("binding").Create(ctx, pod, &corev1.Binding{Target: corev1.ObjectReference{Kind: "Node", Name: node}})
			return
		}
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
			Message: "0/5 nodes are available: 5 node(s) didn't match Pod's node affinity/selector.",
		}}
		_ = r.Client.Status().Update(ctx, pod)
	})
	return func(vm *Template) {
		Annotation("scheduler.cozystack.io/scheduling-class", "one-node")(vm)
		vm.Spec.SchedulerName = scheduler
	}
}

// eachPod visits a namespace's pods again and again, until the test ends.
func (r *Test) eachPod(t testing.TB, namespace string, visit func(context.Context, *corev1.Pod)) {
	go wait.UntilWithContext(t.Context(), func(ctx context.Context) {
		var pods corev1.PodList
		_ = r.Client.List(ctx, &pods, client.InNamespace(namespace))
		for i := range pods.Items {
			visit(ctx, &pods.Items[i])
		}
	}, 200*time.Millisecond)
}
