package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model/internal/admission"
	"github.com/gpuberth/gpuberth/model/internal/refusal"
	"github.com/gpuberth/gpuberth/model/internal/state"
	"github.com/gpuberth/gpuberth/model/internal/wake"
	"github.com/gpuberth/gpuberth/model/internal/write"
	"github.com/gpuberth/gpuberth/naming"
)

// quietAtQuotaGate is how long a pinned pod may have Application Aware Quota's gate before that counts as a wait.
const quietAtQuotaGate = 5 * time.Second

// ungate lifts a pod's gate and, in the same write, pins it to a node if it is given one.
func ungate(c *cycle, p *state.Pod, node string, tolerations []corev1.Toleration) {
	after := p.Object.DeepCopy()
	after.Spec.SchedulingGates = slices.DeleteFunc(after.Spec.SchedulingGates, state.IsOurGate)
	if node != "" {
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.NodeAnnotation, node)
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.PinnedAtAnnotation, refusal.Time(c.now))
		admission.Tolerate(after, tolerations)
		requireNode(after, node)
	}
	p.Wait.Refusal = nil
	c.send(&p.Write, &write.Action{
		Verb: write.Update, Before: p.Object, After: after, Subject: p.Subject(), Preemptible: p.Preemptible(),
	})
	c.Apply(c.state.Launch(p))
}

// requireNode adds to each term: terms are alternatives, a gated pod may gain
// no new ones, and an empty one must go on matching nothing.
func requireNode(obj *corev1.Pod, node string) {
	pin := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	affinity := ensure(&ensure(&obj.Spec.Affinity).NodeAffinity)
	required := ensure(&affinity.RequiredDuringSchedulingIgnoredDuringExecution)
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{pin}}}
		return
	}
	for i := range required.NodeSelectorTerms {
		if term := &required.NodeSelectorTerms[i]; len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			term.MatchFields = append(term.MatchFields, pin)
		} else if len(obj.Spec.SchedulingGates) > 0 {
			// While a pod has any gate its owner may add to a term, and an empty term would then match other nodes.
			notThere := pin
			notThere.Operator = corev1.NodeSelectorOpNotIn
			term.MatchFields = []corev1.NodeSelectorRequirement{pin, notThere}
		}
	}
}

func ensure[T any](field **T) *T {
	if *field == nil {
		*field = new(T)
	}
	return *field
}

// watchPinned steps in when the scheduler goes on refusing a pinned pod, for something that the binder does not check.
func watchPinned(c *cycle, p *state.Pod) {
	pinnedAt, err := time.Parse(time.RFC3339, p.Object.Annotations[naming.PinnedAtAnnotation])
	if err != nil || p.Object.DeletionTimestamp != nil {
		return
	}
	watchQuotaGate(c, p, pinnedAt)
	if p.AtQuotaGate || c.waitUntil(wake.Later(pinnedAt, p.QuotaGateLiftedAt).Add(c.view.Options.ScheduleGrace)) {
		return
	}
	for _, condition := range p.Object.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse &&
			condition.Reason != corev1.PodReasonSchedulingGated {
			unschedulable(c, p, condition.Message)
			return
		}
	}
	recordWaitReason(c, p, refusal.New(refusal.NoFit, "the pod is pinned to node %s, and the scheduler %q has not placed it; "+
		"check that this scheduler runs, and that the pod's volumes are being provisioned", p.Fit.Node(), p.Object.Spec.SchedulerName))
}

// unschedulable deletes a pod that its scheduler has refused, if KubeVirt will start its VM again.
func unschedulable(c *cycle, p *state.Pod, said string) {
	node := p.Fit.Node()
	name, standard := schedulerOf(p.Object)
	if !standard && !p.Rejected {
		p.Rejected = true
		c.state.Reject(p, node, name+" refused this VM's last pod", c.now)
	}
	vm := c.view.VMs.OfPod(p)
	if vm == nil || !vm.Restarts {
		recordWaitReason(c, p, refusal.New(refusal.NoFit, "the pod is pinned to node %s, and %s refuses it: %s; "+
			"it waits for that node, or restart it to choose again", node, name, said))
		return
	}
	recordWaitReason(c, p, refusal.New(refusal.NoFit, "the pod was pinned to node %s, and %s refused it: %s; "+
		"it is deleted so that the VM starts again, elsewhere if it can", node, name, said))
	if standard {
		c.state.MarkUnschedulable(vm, node, c.now)
	}
	c.send(&p.Write, &write.Action{Verb: write.Delete, Before: p.Object, Subject: p.Subject()})
}

// schedulerOf names a pod's scheduler in a message, and reports whether that is kube-scheduler.
func schedulerOf(obj *corev1.Pod) (name string, standard bool) {
	if cmp.Or(obj.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName {
		return "kube-scheduler", true
	}
	name = fmt.Sprintf("the scheduler %q", obj.Spec.SchedulerName)
	if class := obj.Annotations[kubevirt.SchedulingClassAnnotation]; class != "" {
		name += fmt.Sprintf(", which adds the rules of the SchedulingClass %.253q,", class)
	}
	return name, false
}

// watchQuotaGate says why a pinned pod waits at Application Aware Quota's gate. The scheduler's grace begins when that is lifted.
func watchQuotaGate(c *cycle, p *state.Pod, pinnedAt time.Time) {
	was := p.AtQuotaGate
	p.AtQuotaGate = slices.Contains(p.Object.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: kubevirt.QuotaGate})
	switch {
	case p.AtQuotaGate && !c.waitUntil(pinnedAt.Add(quietAtQuotaGate)):
		recordWaitReason(c, p, refusal.New(refusal.AtQuotaGate, "the pod has its GPUs on node %s, and keeps them while "+
			"Application Aware Quota holds it at the gate %s; see `kubectl get applicationawareresourcequotas -n %s`, and free "+
			"some of that quota or have it raised", p.Fit.Node(), kubevirt.QuotaGate, p.Key.Namespace))
	case was && !p.AtQuotaGate:
		p.QuotaGateLiftedAt = c.now
		recordWaitReason(c, p, nil)
	}
}

// misaligned says whom to tell what about a pod that kubelet has rejected.
func misaligned(v *state.View, change state.PodMisaligned) (corev1.ObjectReference, *refusal.Refusal) {
	p := change.Pod
	subject, wayOut := p.Subject(), "ask for no more than one NUMA node has, or have an operator change that kubelet's policy"
	if v.VMs.OfPod(p) != nil {
		subject, wayOut = p.VMI.Subject(), "the VM's next start avoids that node; if no node will do, "+wayOut
	}
	return subject, refusal.New(refusal.NotAligned, "kubelet on node %s rejected the pod %s with %s, since it cannot align the "+
		"pod's GPUs, CPUs and memory as its policy demands; %s", change.Node, p.Key.Name, change.Reason, wayOut)
}
