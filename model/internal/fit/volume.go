package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// SetClaim records a claim, or with nil that it has gone.
func (c *Cluster) SetClaim(key types.NamespacedName, claim *corev1.PersistentVolumeClaim) {
	if old := c.claims[key]; old != nil {
		c.waiting.Remove(volumehelper.GetPersistentVolumeClaimClass(old), key)
	}
	setOrDelete(c.claims, key, claim)
	if claim != nil && claim.Spec.VolumeName == "" {
		c.waiting.Add(volumehelper.GetPersistentVolumeClaimClass(claim), key)
	}
}

// Claim returns nil if there is none of that name.
func (c *Cluster) Claim(key types.NamespacedName) *corev1.PersistentVolumeClaim {
	return c.claims[key]
}

// SetStorageClass records a storage class, or with nil that it has gone.
func (c *Cluster) SetStorageClass(name string, class *storagev1.StorageClass) {
	setOrDelete(c.storageClasses, name, class)
}

// SetVolume records a volume, or with nil that it has gone.
func (c *Cluster) SetVolume(name string, volume *corev1.PersistentVolume) {
	if old := c.volumes[name]; old != nil {
		c.unbound.Remove(volumehelper.GetPersistentVolumeClass(old), old)
	}
	setOrDelete(c.volumes, name, volume)
	if volume != nil && volume.Status.Phase != corev1.VolumeBound {
		c.unbound.Add(volumehelper.GetPersistentVolumeClass(volume), volume)
	}
}

func setOrDelete[K comparable, V any](into map[K]*V, key K, value *V) {
	if value == nil {
		delete(into, key)
	} else {
		into[key] = value
	}
}

// volumes is where a pod's claims stand.
type volumes struct {
	blocked string // why no node will do
	bound   []*corev1.PersistentVolume
	delayed []*corev1.PersistentVolumeClaim // they wait for their first consumer
	forecast
}

func (v View) volumesOf(pod *Pod) volumes {
	c := v.cluster
	found := volumes{delayed: c.delayedClaims(pod)}
	if len(found.delayed) > 0 {
		found.forecast = v.forecastFor(found.delayed)
	}
	for _, key := range pod.claims {
		var why string
		switch claim := c.claims[key]; {
		case claim == nil:
			why = "does not exist"
		case claim.DeletionTimestamp != nil:
			why = "is being deleted"
		case slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) && len(slices.Collect(v.present(c.claimUsers[key]))) > 0:
			why = "is ReadWriteOncePod, and another pod has it"
		case slices.Contains(found.delayed, claim):
		case claim.Spec.VolumeName == "":
			why = "is not bound yet"
		case c.volumes[claim.Spec.VolumeName] == nil:
			why = "has lost its volume"
		default:
			found.bound = append(found.bound, c.volumes[claim.Spec.VolumeName])
		}
		if why != "" {
			found.blocked = fmt.Sprintf("the volume claim %s %s", key.Name, why)
			break
		}
	}
	return found
}

// delayedClaims returns a pod's unbound WaitForFirstConsumer claims, smallest first, as the scheduler matches them.
func (c *Cluster) delayedClaims(pod *Pod) []*corev1.PersistentVolumeClaim {
	var delayed []*corev1.PersistentVolumeClaim
	for _, key := range pod.claims {
		claim := c.claims[key]
		if claim == nil || claim.Spec.VolumeName != "" || slices.Contains(delayed, claim) {
			continue
		}
		class := c.storageClasses[volumehelper.GetPersistentVolumeClaimClass(claim)]
		if class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer {
			delayed = append(delayed, claim)
		}
	}
	slices.SortFunc(delayed, bySize)
	return delayed
}

func bySize(a, b *corev1.PersistentVolumeClaim) int {
	return cmp.Or(a.Spec.Resources.Requests.Storage().Cmp(*b.Spec.Resources.Requests.Storage()),
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func (k *Check) volumeFilter(node *Node) string {
	if k.volumes.blocked != "" {
		return k.volumes.blocked
	}
	for _, volume := range k.volumes.bound {
		if !reaches(node, volume) {
			return fmt.Sprintf("the volume %s is out of reach", volume.Name)
		}
	}
	if len(k.volumes.delayed) == 0 {
		return ""
	}
	taken := map[string]*corev1.PersistentVolume{}
	for _, claim := range k.volumes.delayed {
		if volume := k.volumes.given[claim]; volume != nil {
			if !reaches(node, volume) {
				return fmt.Sprintf("the volume %s is out of reach", volume.Name)
			}
		} else if selected := k.volumes.madeOn(claim); selected != "" {
			if selected != node.Object.Name {
				return fmt.Sprintf("the volume for claim %s is being made on another node", claim.Name)
			}
		} else if volume := k.volumes.match(claim, node, taken); volume != nil {
			taken[volume.Name] = volume
		} else if !k.view.cluster.provisions(claim, node) {
			return fmt.Sprintf("no volume for claim %s can be found or made there", claim.Name)
		}
	}
	return ""
}

// OutOfReach reports whether a claim is bound to a volume that a node cannot use.
func (v View) OutOfReach(key types.NamespacedName, node *Node) bool {
	c := v.cluster
	claim := c.claims[key]
	return claim != nil && c.volumes[claim.Spec.VolumeName] != nil && !reaches(node, c.volumes[claim.Spec.VolumeName])
}

func reaches(node *Node, volume *corev1.PersistentVolume) bool {
	return volumehelper.CheckNodeAffinity(volume, node.Object.Labels) == nil && inZone(volume, node)
}

func (c *Cluster) provisions(claim *corev1.PersistentVolumeClaim, node *Node) bool {
	class := c.storageClasses[volumehelper.GetPersistentVolumeClaimClass(claim)]
	if class.Provisioner == volumehelper.NotSupportedProvisioner {
		return false
	}
	return len(class.AllowedTopologies) == 0 || slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		for _, need := range term.MatchLabelExpressions {
			if value, ok := node.Object.Labels[need.Key]; !ok || !slices.Contains(need.Values, value) {
				return false
			}
		}
		return len(term.MatchLabelExpressions) > 0
	})
}

// zoneLabels maps each label that ties a volume to a zone or region to its present-day name.
var zoneLabels = map[string]string{
	corev1.LabelTopologyZone:            corev1.LabelTopologyZone,
	corev1.LabelTopologyRegion:          corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
	corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
}

// inZone compares a volume's zone labels with a node's. A node that has none reaches every volume.
func inZone(volume *corev1.PersistentVolume, node *Node) bool {
	zoned, within := false, true
	for label, current := range zoneLabels {
		zoned = zoned || node.Object.Labels[label] != ""
		if zones, ok := volume.Labels[label]; ok {
			value := cmp.Or(node.Object.Labels[label], node.Object.Labels[current])
			within = within && slices.Contains(strings.Split(zones, "__"), value)
		}
	}
	return within || !zoned
}
