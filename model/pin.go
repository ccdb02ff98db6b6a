package model

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/naming"
)

// avoidGraces is for how many schedule graces a VM avoids a node that the scheduler refused.
const avoidGraces = 5

// QuotaGate is Application Aware Quota's scheduling gate. Its owner acts only once it is a pod's
// last gate, and never narrows where the pod can go. So the binder pins such a pod first.
const QuotaGate = "ApplicationAwareQuotaGate"

// quietAtQuotaGate is how long a pinned pod may have QuotaGate before that counts as a wait.
const quietAtQuotaGate = 5 * time.Second

// pin lifts a pod's gate and, in the same write, ties it to a node if it is given one.
func (c *cycle) pin(p *pod, nodeName string, tolerations []corev1.Toleration) {
	after := p.obj.DeepCopy()
	after.Spec.SchedulingGates = slices.DeleteFunc(after.Spec.SchedulingGates, isOurGate)
	if nodeName != "" {
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.NodeAnnotation, nodeName)
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.PinnedAtAnnotation, formatTime(c.now))
		tolerate(after, tolerations)
		requireNode(after, nodeName)
	}
	p.refusal = nil
	c.send(&p.flight, &Action{Verb: Update, Before: p.obj, After: after, Subject: podSubject(p), Preemptible: p.preemptible()})
	if p.vmi != nil {
		c.share(nodeName) // What it lent is no longer anybody else's.
	}
}

// requireNode adds to each term: terms are alternatives, a gated pod may gain
// no new ones, and an empty one must go on matching nothing.
func requireNode(obj *corev1.Pod, nodeName string) {
	pin := corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{nodeName}}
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

// tolerationsFor returns the tolerations of the classes on some resource names.
func (s *Snapshot) tolerationsFor(units fit.Resources) []corev1.Toleration {
	var tolerations []corev1.Toleration
	for _, resource := range slices.Sorted(maps.Keys(units)) {
		for _, c := range s.classesOn(resource) {
			tolerations = append(tolerations, c.tolerations...)
		}
	}
	return tolerations
}

func tolerate(obj *corev1.Pod, tolerations []corev1.Toleration) {
	for _, toleration := range tolerations {
		if !slices.ContainsFunc(obj.Spec.Tolerations, func(has corev1.Toleration) bool { return has.MatchToleration(&toleration) }) {
			obj.Spec.Tolerations = append(obj.Spec.Tolerations, toleration)
		}
	}
}

// watchPin steps in when kube-scheduler goes on refusing a pinned pod, for something that the binder does not check.
func (c *cycle) watchPin(p *pod) {
	i := slices.IndexFunc(p.obj.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse && condition.Reason != corev1.PodReasonSchedulingGated
	})
	pinnedAt, err := time.Parse(time.RFC3339, p.obj.Annotations[naming.PinnedAtAnnotation])
	if err != nil || p.obj.DeletionTimestamp != nil {
		return
	}
	if c.watchQuotaGate(p, pinnedAt); p.atQuotaGate || c.waitUntil(later(pinnedAt, p.ungatedAt).Add(c.options.ScheduleGrace)) {
		return
	}
	nodeName := p.facts.Node()
	if i < 0 {
		c.tell(p, refuse(NoFit, "the pod is pinned to node %s, and the scheduler %q has not placed it; check that this scheduler runs, and that the pod's volumes are being provisioned",
			nodeName, p.obj.Spec.SchedulerName))
		return
	}
	said := p.obj.Status.Conditions[i].Message
	scheduler, standard := schedulerOf(p.obj)
	if !standard && !p.rejected {
		p.rejected = true
		c.reject(p, nodeName, scheduler+" refused this VM's last pod", c.now)
	}
	m := c.vmOfPod(p)
	if m == nil || !m.restarts {
		c.tell(p, refuse(NoFit, "the pod is pinned to node %s, and %s refuses it: %s; it waits for that node, or restart it to choose again", nodeName, scheduler, said))
		return
	}
	c.tell(p, refuse(NoFit, "the pod was pinned to node %s, and %s refused it: %s; it is deleted so that the VM starts again, elsewhere if it can", nodeName, scheduler, said))
	if standard {
		maps.DeleteFunc(m.avoids, func(_ string, until time.Time) bool { return until.Before(c.now) })
		if m.avoids == nil {
			m.avoids = map[string]time.Time{}
		}
		m.avoids[nodeName] = c.now.Add(avoidGraces * c.options.ScheduleGrace)
	}
	c.send(&p.flight, &Action{Verb: Delete, Before: p.obj, Subject: podSubject(p)})
}

// watchQuotaGate says why a pinned pod that still has QuotaGate waits. The scheduler's grace begins when that is lifted.
func (c *cycle) watchQuotaGate(p *pod, pinnedAt time.Time) {
	was := p.atQuotaGate
	p.atQuotaGate = slices.Contains(p.obj.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: QuotaGate})
	switch {
	case p.atQuotaGate && !c.waitUntil(pinnedAt.Add(quietAtQuotaGate)):
		c.tell(p, refuse(AtQuotaGate, "the pod has its GPUs on node %s, and keeps them while Application Aware Quota holds it at the gate %s; "+
			"see `kubectl get applicationawareresourcequotas -n %s`, and free some of that quota or have it raised", p.facts.Node(), QuotaGate, p.key.Namespace))
	case was && !p.atQuotaGate:
		p.ungatedAt = c.now
		c.tell(p, nil)
	}
}

func (s *Snapshot) vmOfPod(p *pod) *vm {
	if p.vmi == nil {
		return nil
	}
	return s.vmWith(p.vmi.key, p.vmi.vm)
}

func (s *Snapshot) avoidedUntil(p *pod, n *node) time.Time {
	if m := s.vmOfPod(p); m != nil {
		return m.avoids[n.name]
	}
	return time.Time{}
}
