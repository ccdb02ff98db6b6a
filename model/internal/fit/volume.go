package fit

import (
	"cmp"
	"fmt"
	"maps"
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
	setOrDelete(c.claims, key, claim)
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
	delayed []*corev1.PersistentVolumeClaim       // they wait for their first consumer
	choices map[string][]*corev1.PersistentVolume // by storage class, filled on demand
}

func (c *Cluster) volumesOf(pod *Pod) volumes {
	v := volumes{delayed: c.delayedClaims(pod), choices: map[string][]*corev1.PersistentVolume{}}
	for _, key := range pod.claims {
		var why string
		switch claim := c.claims[key]; {
		case claim == nil:
			why = "does not exist"
		case claim.DeletionTimestamp != nil:
			why = "is being deleted"
		case slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) && len(c.claimUsers[key]) > 0:
			why = "is ReadWriteOncePod, and another pod has it"
		case slices.Contains(v.delayed, claim):
		case claim.Spec.VolumeName == "":
			why = "is not bound yet"
		case c.volumes[claim.Spec.VolumeName] == nil:
			why = "has lost its volume"
		default:
			v.bound = append(v.bound, c.volumes[claim.Spec.VolumeName])
		}
		if why != "" {
			v.blocked = fmt.Sprintf("the volume claim %s %s", key.Name, why)
			break
		}
	}
	return v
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

func (k *Check) volumeMisfit(node *Node) string {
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

	// The pods already pinned here will take their volumes first.
	var earlier []*corev1.PersistentVolumeClaim
	for other := range k.cluster.onNode[node.Object.Name] {
		earlier = append(earlier, k.cluster.delayedClaims(other)...)
	}
	slices.SortFunc(earlier, bySize)
	taken := map[string]*corev1.PersistentVolume{}
	for _, claim := range slices.Compact(earlier) {
		if !slices.Contains(k.volumes.delayed, claim) {
			k.takeVolume(claim, node, taken)
		}
	}
	for _, claim := range k.volumes.delayed {
		if selected, ok := claim.Annotations[volumehelper.AnnSelectedNode]; ok {
			if selected != node.Object.Name {
				return fmt.Sprintf("the volume for claim %s is being made on another node", claim.Name)
			}
		} else if !k.takeVolume(claim, node, taken) && !k.cluster.provisions(claim, node) {
			return fmt.Sprintf("no volume for claim %s can be found or made there", claim.Name)
		}
	}
	return ""
}

// OutOfReach reports whether a claim is bound to a volume that a node cannot use.
func (c *Cluster) OutOfReach(key types.NamespacedName, node *Node) bool {
	claim := c.claims[key]
	return claim != nil && c.volumes[claim.Spec.VolumeName] != nil && !reaches(node, c.volumes[claim.Spec.VolumeName])
}

func reaches(node *Node, volume *corev1.PersistentVolume) bool {
	return volumehelper.CheckNodeAffinity(volume, node.Object.Labels) == nil && inZone(volume, node)
}

// takeVolume finds an existing volume for a claim on a node, and adds it to those taken.
func (k *Check) takeVolume(claim *corev1.PersistentVolumeClaim, node *Node, taken map[string]*corev1.PersistentVolume) bool {
	class := volumehelper.GetPersistentVolumeClaimClass(claim)
	if _, ok := k.volumes.choices[class]; !ok {
		k.volumes.choices[class] = slices.SortedFunc(maps.Keys(k.cluster.unbound[class]), func(a, b *corev1.PersistentVolume) int {
			return cmp.Compare(a.Name, b.Name)
		})
	}
	volume, err := volumehelper.FindMatchingVolume(claim, k.volumes.choices[class], node.Object, taken, true, true)
	if err != nil || volume == nil {
		return false
	}
	taken[volume.Name] = volume
	return true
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
