package differential

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// freeVolumes makes the scenario's own storage class, which has no provisioner, and volumes in it.
func (g *generator) freeVolumes() {
	if !g.themes["volumes"] {
		return
	}
	class := &storagev1.StorageClass{}
	g.set(class, "{metadata: {name: %s}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}", g.name)
	g.storage = append(g.storage, class)
	for range 1 + g.IntN(3) {
		volume := g.volume("ReadWriteOnce")
		volume.Spec.StorageClassName, volume.Status.Phase = g.name, corev1.VolumeAvailable
	}
}

func (g *generator) volume(mode string) *corev1.PersistentVolume {
	g.volumes++
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(g.name, "-v", g.volumes)}}
	// No two have one size: between equals, the scheduler chooses at random.
	g.set(&volume.Spec, "{capacity: {storage: %dMi}, accessModes: [%s], csi: {driver: csi.example, volumeHandle: %s}}", 100*(1+g.IntN(3))+g.volumes, mode, volume.Name)
	const reach = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}"
	switch g.IntN(6) {
	case 0, 1, 2:
		g.set(&volume.Spec, reach, "own/host", g.anyNode())
	case 3, 4:
		g.set(&volume.Spec, reach, "own/zone", g.pick("a", "b"))
	}
	g.storage = append(g.storage, volume)
	return volume
}

func (g *generator) claim(namespace, class, mode string) *corev1.PersistentVolumeClaim {
	g.claims++
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(g.name, "-c", g.claims)}}
	g.set(&claim.Spec, "{storageClassName: '%s', accessModes: [%s], resources: {requests: {storage: %dMi}}}", class, mode, 100*g.IntN(3)+50+g.claims)
	g.storage = append(g.storage, claim)
	return claim
}

func (g *generator) boundClaim(namespace string) *corev1.PersistentVolumeClaim {
	mode := g.pick("ReadWriteOnce", "ReadWriteOncePod")
	claim, volume := g.claim(namespace, "", mode), g.volume(mode)
	if volume.Spec.NodeAffinity == nil {
		g.set(&volume.Labels, "{%s: %s}", g.pick(corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone), g.pick("a", "b", "b__c"))
	}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: claim.Name}
	markBound(claim, volume.Name)
	g.bound = append(g.bound, claim)
	return claim
}

func markBound(claim *corev1.PersistentVolumeClaim, volume string) {
	claim.Spec.VolumeName = volume
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnBindCompleted, "yes")
}

// mountClaims reports whether the pod shares an unbound claim with an earlier one. The scheduler may
// then have to try it twice, so a later pod could overtake it.
func (g *generator) mountClaims(pod *corev1.Pod) bool {
	borrow := func(claims []*corev1.PersistentVolumeClaim) bool {
		if len(claims) == 0 {
			return false
		}
		claim := claims[g.IntN(len(claims))]
		if claim.Namespace == pod.Namespace {
			mount(pod, claim)
		}
		return claim.Namespace == pod.Namespace
	}
	if g.chance(30) {
		borrow(g.bound)
	}
	if g.chance(30) && borrow(g.unbound) {
		return true
	}
	for range 1 + g.IntN(4)/3 {
		switch n := g.IntN(100); {
		case n < 25:
			mount(pod, g.boundClaim(pod.Namespace))
		case n < 28:
			mount(pod, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "missing"}})
		case n < 32:
			mount(pod, g.claim(pod.Namespace, g.pick("immediate", "missing"), "ReadWriteOnce"))
		default:
			claim := g.claim(pod.Namespace, g.pick(g.name, g.name, g.name, "anywhere", "zone-b"), "ReadWriteOnce")
			if *claim.Spec.StorageClassName == "anywhere" && g.chance(40) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnSelectedNode, g.anyNode())
			}
			g.unbound = append(g.unbound, claim)
			mount(pod, claim)
		}
	}
	return false
}

func mount(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
		Name:         fmt.Sprint("v", len(pod.Spec.Volumes)),
		VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
	})
}
