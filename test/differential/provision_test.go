package differential

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// bindClaims stands in for the volume controller and a provisioner of node-local
// volumes. The scheduler binds no pod until they have followed its choice.
func (p *plane) bindClaims(ctx context.Context) error {
	var volumes corev1.PersistentVolumeList
	var claims corev1.PersistentVolumeClaimList
	for _, list := range []client.ObjectList{&volumes, &claims} {
		if err := p.client.List(ctx, list); err != nil {
			return err
		}
	}
	chosen := map[string]string{}
	for _, volume := range volumes.Items {
		if ref := volume.Spec.ClaimRef; ref != nil {
			chosen[ref.Name] = volume.Name
		}
	}
	for _, claim := range claims.Items {
		if node := claim.Annotations[volumehelper.AnnSelectedNode]; node != "" && chosen[claim.Name] == "" {
			if err := p.create(ctx, provisioned(&claim, node)); err != nil {
				return err
			}
			chosen[claim.Name] = claim.Name
		}
		if claim.Spec.VolumeName == "" && chosen[claim.Name] != "" {
			markBound(&claim, chosen[claim.Name])
			if err := p.client.Update(ctx, &claim); err != nil {
				return err
			}
		}
	}
	return nil
}

func provisioned(claim *corev1.PersistentVolumeClaim, node string) *corev1.PersistentVolume {
	scenario, _, _ := strings.Cut(node, "-")
	here := corev1.NodeSelectorRequirement{Key: scenario + "/host", Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: *claim.Spec.StorageClassName,
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.example", VolumeHandle: claim.Name}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
		}},
	}}
}
