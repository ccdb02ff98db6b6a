package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
)

// chooseNode returns a node that has a pod's units and that kube-scheduler will
// accept: where its devices already are if possible, and otherwise the best.
func (c *cycle) chooseNode(p *pod, dm *demand) (*node, *Refusal) {
	if dm.borrows() {
		return c.chooseSpare(p, dm)
	}
	var troubles []string
	for _, d := range slices.Concat(dm.devices, dm.replaced) {
		if d.seen.node == "" || slices.Contains(dm.prefer, d.seen.node) {
			continue
		}
		dm.prefer = append(dm.prefer, d.seen.node)
		n := c.nodes[d.seen.node]
		if n == nil || !d.seen.occupies() {
			continue
		}
		trouble, refusal := c.checkHome(p, dm, n)
		if refusal != nil {
			c.park(blocker{onNode, n.name})
			return nil, refusal
		}
		if trouble != "" {
			dm.exclude = append(dm.exclude, n.name)
			troubles = append(troubles, trouble)
		}
	}

	// Its borrowers there are ending for it.
	if p.reclaim != nil {
		dm.prefer = slices.Insert(dm.prefer, 0, p.reclaim.node)
	}
	misfit := c.misfit(p, dm, c.isBorrower)
	dm.object = func(n *node) string {
		if c.keptForHolds(n, dm) {
			c.park(blocker{onNode, n.name})
			return "its units are kept for Lost devices until the conflict between two classes there is mended"
		}
		why := misfit(n)
		if why == "" && len(dm.check.Anchors(n.Node)) > 0 && !c.contestFor(n, dm).winnable() {
			return "the pod's affinity is to a preemptible VM that would have to make room for it"
		}
		return why
	}
	n, found := c.placePod(dm)
	if n != nil {
		return n, nil
	}

	c.parkForUnits(dm)
	refusal := c.noCapacity(dm)
	if len(found) > 0 {
		refusal = noFit(found)
		c.parkForFit(p, dm)
	}
	if len(troubles) > 0 {
		refusal.Reason = NodeUnavailable
		refusal.Message = strings.Join(troubles, "; ") + ", and its GPUs cannot move: " + refusal.Message
	}
	return nil, refusal
}

// misfit says what would keep a pod from a node that has its units, if some pods there gave way.
// Most waits are for units, and then the pod's own needs are never worked out.
func (c *cycle) misfit(p *pod, dm *demand, yields func(*fit.Pod) bool) func(*node) string {
	return func(n *node) string {
		if until := c.avoidedUntil(p, n); c.waitUntil(until) {
			return "kube-scheduler refused this VM's last pod, so it is avoided until " + formatTime(until)
		}
		if r := c.rejectionOn(p, n.name); c.waitUntil(r.until) {
			return r.cause + ", so it is avoided until " + formatTime(r.until)
		}
		if dm.check == nil {
			dm.check = c.cluster.Check(p.obj, p.facts, c.tolerationsFor(dm.units("")), yields)
		}
		return dm.check.Misfit(n.Node)
	}
}

func (s *Snapshot) isBorrower(other *fit.Pod) bool {
	v := s.vmis[other.Owner]
	return v != nil && v.borrows()
}

// keptForHolds keeps raw-name pods off units that devices have lost only because
// two classes on their name collide. That is a slip which is soon mended.
func (s *Snapshot) keptForHolds(n *node, dm *demand) bool {
	for _, c := range n.collisions {
		if c.class.resource != c.rival.resource || dm.loose[c.class.resource] == 0 {
			continue
		}
		for d := range s.devicesOn[n.name] {
			if d.class == c.class && d.target().phase == v1alpha1.PhaseLost {
				return true
			}
		}
	}
	return false
}

func (c *cycle) parkForFit(p *pod, dm *demand) {
	c.park(blocker{onTopology, ""})
	for resource := range dm.units("") {
		c.park(blocker{onRoom, string(resource)})
	}
	if p.facts.HasClaims() {
		c.park(blocker{onVolumes, ""})
	}
	if dm.check != nil {
		for _, namespace := range dm.check.Watched() {
			c.park(blocker{onPods, namespace})
		}
	}
}

// checkHome looks at a node where a starting VM holds units. It returns what
// is wrong with the node, and a refusal if the VM is to wait for it rather than move.
func (c *cycle) checkHome(p *pod, dm *demand, n *node) (string, *Refusal) {
	here := slices.DeleteFunc(slices.Concat(dm.devices, dm.replaced), func(d *device) bool { return !d.occupies(n.name) })
	if n.cordoned() {
		trouble := fmt.Sprintf("node %s, which holds the VM's GPUs, is cordoned", n.name)
		if i := slices.IndexFunc(here, stays); i >= 0 {
			return trouble, refuse(NodeUnavailable, "%s, and class %s has onCordon: %s; the VM starts when the node is uncordoned", trouble, here[i].className(), v1alpha1.CordonStay)
		}
		return trouble, nil
	}

	cause, since := "", n.readySince
	switch {
	case !n.ready:
		cause = "is not ready"
	case handlerIsDown(p, n):
		cause = "is not ready for VMs"
	}
	for _, d := range here {
		// A device that is being replaced need not fit, if what replaces it does.
		needed := slices.Contains(dm.devices, d) || !c.hasUnits(n, dm)
		if cause == "" && d.class != nil && needed && slices.Contains(c.unfit(n, d.class.resource), d) {
			cause, since = c.shortage(n, d.class.resource), later(since, n.shortSince[d.class.resource])
		}
	}
	if cause == "" {
		return "", nil
	}
	trouble := fmt.Sprintf("node %s, which holds the VM's GPUs, %s", n.name, cause)
	// After a reboot a node comes back piece by piece, and each piece gets the whole grace.
	if until := later(since, p.obj.CreationTimestamp.Time).Add(c.options.StartGrace); c.waitUntil(until) {
		return trouble, refuse(NodeUnavailable, "%s; the VM waits for it until %s, and then its GPUs move if they can", trouble, formatTime(until))
	}
	return trouble, nil
}

// handlerIsDown reports whether virt-handler has yet to offer the node, or its own devices, to a launcher.
func handlerIsDown(p *pod, n *node) bool {
	if want, ok := p.obj.Spec.NodeSelector[virtv1.NodeSchedulable]; ok && n.Object.Labels[virtv1.NodeSchedulable] != want {
		return true
	}
	for resource, count := range p.facts.Requests {
		if count > 0 && n.Allocatable[resource] == 0 && strings.HasPrefix(string(resource), "devices.kubevirt.io/") {
			return true
		}
	}
	return false
}

func (s *Snapshot) shortage(n *node, resource corev1.ResourceName) string {
	offered := n.Allocatable[resource]
	return fmt.Sprintf("offers %d of %s where %d are booked", offered, resource, offered-s.spare(n, resource))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func formatTime(t time.Time) string {
	return t.UTC().Format(time.RFC3339)
}
