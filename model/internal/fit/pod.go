package fit

import (
	"cmp"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"
)

// Pod is what a pod means to its neighbours.
type Pod struct {
	// Requests may be shared with other pods, and must not be modified.
	Requests Resources
	// Owner is for the caller to set and read.
	Owner types.UID

	namespace   string
	labels      packedLabels
	terminating bool
	node        string
	*ties
}

// ties are what few pods have.
type ties struct {
	ports        []hostPort
	antiAffinity []term
	claims       []types.NamespacedName
	turn         *turn // nil if it has no claims
}

// noTies is shared, and never modified.
var noTies ties

// NewPod returns a pod that is on no node yet. Of one that fails CheckSize, what is past the limits is left out.
func NewPod(obj *corev1.Pod) *Pod {
	pod := &Pod{
		Requests:    resourcesOf(resourcehelper.PodRequests(obj, resourcehelper.PodResourcesOptions{UseStatusResources: true})),
		namespace:   obj.Namespace,
		labels:      pack(obj.Labels),
		terminating: obj.DeletionTimestamp != nil,
		ties: &ties{
			ports:        first(hostPorts(&obj.Spec), maxPodRules),
			antiAffinity: newTerms(obj.Namespace, requiredAntiAffinity(&obj.Spec)),
		},
	}
	pod.Requests[corev1.ResourcePods] = 1
	for i := range obj.Spec.Volumes {
		switch volume := &obj.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			pod.claims = append(pod.claims, types.NamespacedName{Namespace: obj.Namespace, Name: volume.PersistentVolumeClaim.ClaimName})
		case volume.Ephemeral != nil:
			pod.claims = append(pod.claims, types.NamespacedName{Namespace: obj.Namespace, Name: ephemeral.VolumeClaimName(obj, volume)})
		}
	}
	if pod.HasClaims() {
		pod.claims = first(pod.claims, maxNodeRules)
		pod.turn = &turn{ptr.Deref(obj.Spec.Priority, 0), obj.CreationTimestamp.Unix(), obj.Name}
	} else if len(pod.ports) == 0 && !pod.Repels() {
		pod.ties = &noTies
	}
	return pod
}

// Node returns the node that the pod has been added to, or "".
func (p *Pod) Node() string {
	return p.node
}

// Namespace returns the pod's namespace.
func (p *Pod) Namespace() string {
	return p.namespace
}

// Same reports whether two pods would mean the same on one node.
func (p *Pod) Same(other *Pod) bool {
	moved := *other
	moved.node = p.node
	return reflect.DeepEqual(p, &moved)
}

// Repels reports whether the pod keeps others away by anti-affinity.
func (p *Pod) Repels() bool {
	return len(p.antiAffinity) > 0
}

// HasClaims reports whether the pod has persistent volumes.
func (p *Pod) HasClaims() bool {
	return len(p.claims) > 0
}

// ClaimNames returns the names of the pod's persistent volume claims.
func (p *Pod) ClaimNames() (names []string) {
	for _, claim := range p.claims {
		names = append(names, claim.Name)
	}
	return names
}

func (p *Pod) repels() []string {
	return namespacesOf(p.antiAffinity)
}

type hostPort struct {
	ip       string
	protocol corev1.Protocol
	port     int32
}

const everyAddress = "0.0.0.0"

func hostPorts(spec *corev1.PodSpec) []hostPort {
	var ports []hostPort
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if port.HostPort > 0 {
				ports = append(ports, hostPort{cmp.Or(port.HostIP, everyAddress), cmp.Or(port.Protocol, corev1.ProtocolTCP), port.HostPort})
			}
		}
	}
	for i := range spec.InitContainers {
		if container := &spec.InitContainers[i]; ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			add(container)
		}
	}
	for i := range spec.Containers {
		add(&spec.Containers[i])
	}
	return ports
}

func (a hostPort) collides(b hostPort) bool {
	return a.port == b.port && a.protocol == b.protocol && (a.ip == b.ip || a.ip == everyAddress || b.ip == everyAddress)
}
