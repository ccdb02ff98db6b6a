package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/internal/cli/live"
	"github.com/gpuberth/gpuberth/naming"
)

const (
	reinstall = "install the chart, or run `helm upgrade` to put back what is missing"
	// clockSlack allows for this machine's clock differing from the leader's.
	clockSlack = time.Minute
	// probeName is no class's, so the binder's answer to a probe is a refusal.
	probeName = "gpuberth-doctor-probe"
)

func (e *exam) checkInstallation(ctx context.Context) {
	if len(e.unserved) > 0 {
		e.find(Error, "CRDMissing", "crd", "the cluster does not serve "+strings.Join(e.unserved, ", ")+" of "+naming.Group, reinstall)
	}
	e.checkPolicies(ctx)
	home, err := e.cluster.Home(ctx)
	validating, validatingErr := live.Get[admissionv1.ValidatingWebhookConfiguration](ctx, e.cluster, "", naming.Webhooks)
	if !e.looked("the webhooks and the binder", cmp.Or(err, validatingErr)) {
		return
	}
	if validating == nil {
		e.find(Error, "WebhookMissing", "validatingwebhookconfiguration/"+naming.Webhooks, "it does not exist, so orders that break a budget are admitted, and wait", reinstall)
	}
	if home == "" {
		e.find(Error, "WebhookMissing", "mutatingwebhookconfiguration/"+naming.Webhooks, "it does not exist, so no VM is given a class's GPUs, and any pod can take held ones", reinstall)
		return
	}
	e.checkWebhooks(ctx, home, validating != nil)
	e.checkBinder(ctx, home)
	e.checkAgents(ctx, home)
}

func (e *exam) checkPolicies(ctx context.Context) {
	policies, err := live.List[admissionv1.ValidatingAdmissionPolicy](ctx, e.cluster)
	bindings, bindingsErr := live.List[admissionv1.ValidatingAdmissionPolicyBinding](ctx, e.cluster)
	if !e.looked("the admission policies", cmp.Or(err, bindingsErr)) {
		return
	}
	var missing []string
	for _, name := range naming.Policies() {
		if !slices.ContainsFunc(policies, func(p *admissionv1.ValidatingAdmissionPolicy) bool { return p.Name == name }) ||
			!slices.ContainsFunc(bindings, func(b *admissionv1.ValidatingAdmissionPolicyBinding) bool {
				return b.Spec.PolicyName == name && slices.Contains(b.Spec.ValidationActions, admissionv1.Deny)
			}) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		e.find(Error, "PolicyMissing", "validatingadmissionpolicy/"+missing[0],
			"these policies are absent, or have no binding that denies, so what only the binder may write is open to others: "+strings.Join(missing, ", "), reinstall)
	}
}

// checkWebhooks goes the way that real requests do: through the API server, the Service and each configuration's CA.
func (e *exam) checkWebhooks(ctx context.Context, home string, validating bool) {
	probe := func(object string, verdict live.Verdict) bool {
		switch {
		case verdict.Is(live.BinderUnavailable):
			e.find(Error, "WebhookUnreachable", object, "new VMs and orders are refused, since "+verdict.Refusal.Message, fmt.Sprintf(
				"see `kubectl -n %s get pods,endpointslices`, and check that firewalls and network policies let the API server reach the binder's pods on port 9443; "+
					"if the error is about a certificate, see the binder's log", home))
			return false
		case apierrors.IsNotFound(verdict.Err):
			return e.looked("the webhooks", fmt.Errorf("%w; give -n a namespace in which to make dry runs", verdict.Err))
		case e.looked("the webhooks", verdict.Err) && verdict.Refusal == nil:
			e.find(Error, "WebhookNotCalled", object, "a dry run in namespace "+e.namespace+" went past it unanswered, so its rules, selectors or failure policy have been changed", reinstall)
		}
		return true
	}
	if len(e.kubeVirts) > 0 {
		verdict, _ := e.cluster.TryStart(ctx, metav1.ObjectMeta{Namespace: e.namespace, Name: probeName},
			virtv1.Devices{GPUs: []virtv1.GPU{{Name: "gpu", DeviceName: naming.ClassPrefix + probeName}}})
		if !probe("mutatingwebhookconfiguration/"+naming.Webhooks, verdict) {
			return
		}
	}
	if validating && len(e.unserved) == 0 {
		probe("validatingwebhookconfiguration/"+naming.Webhooks, e.cluster.TryOrder(ctx, e.namespace, probeName, 1))
	}
}

// checkBinder judges by the lease. The Deployment may be absent, as when the binder runs outside the cluster.
func (e *exam) checkBinder(ctx context.Context, home string) {
	logs := fmt.Sprintf("see `kubectl -n %s describe pods -l app.kubernetes.io/component=binder` and those pods' logs", home)
	lease, err := live.Get[coordinationv1.Lease](ctx, e.cluster, home, naming.Binder)
	if e.looked("the binder's lease", err) && !held(lease) {
		e.find(Error, "NoLeader", "lease/"+naming.Binder, "no binder holds the lease, so no waiting VM starts and no device is bound or freed", logs)
	}
	deployment, err := live.Get[appsv1.Deployment](ctx, e.cluster, home, naming.Binder)
	if !e.looked("the binder's Deployment", err) || deployment == nil {
		return
	}
	if ready, wanted := deployment.Status.ReadyReplicas, ptr.Deref(deployment.Spec.Replicas, 1); ready < wanted {
		e.find(Warning, "BinderNotReady", "deployment/"+naming.Binder, fmt.Sprintf("%d of %d replicas are ready", ready, wanted), logs)
	}
}

func held(lease *coordinationv1.Lease) bool {
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
		return false
	}
	return time.Since(lease.Spec.RenewTime.Time) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second+clockSlack
}
