package fit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// withStorage has a free local volume of 10Gi on a1 and one of 1Gi on a2.
func withStorage() *Cluster {
	c := threeNodes()
	for name, class := range map[string]string{
		"local":     "{provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}",
		"anywhere":  "{provisioner: csi.example, volumeBindingMode: WaitForFirstConsumer}",
		"zone-b":    "{provisioner: csi.example, volumeBindingMode: WaitForFirstConsumer, allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [b]}]}]}",
		"immediate": "{provisioner: csi.example, volumeBindingMode: Immediate}",
	} {
		c.SetStorageClass(name, parse[storagev1.StorageClass](class))
	}
	for node, size := range map[string]string{"a1": "10Gi", "a2": "1Gi"} {
		c.SetVolume("on-"+node, parse[corev1.PersistentVolume](fmt.Sprintf(`{metadata: {name: on-%s}, status: {phase: Available}, spec: {storageClassName: local,
			capacity: {storage: %s}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [%[1]s]}]}]}}}}`, node, size)))
	}
	c.SetVolume("zoned", parse[corev1.PersistentVolume]("{metadata: {name: zoned, labels: {failure-domain.beta.kubernetes.io/zone: b__c}}, status: {phase: Bound}}"))
	return c
}

func claiming(c *Cluster, name, claim string) *corev1.Pod {
	if claim != "" {
		obj := parse[corev1.PersistentVolumeClaim](claim)
		obj.Namespace, obj.Name = "ns", name
		c.SetClaim(types.NamespacedName{Namespace: "ns", Name: name}, obj)
	}
	return podOf(name, "volumes: [{name: v, persistentVolumeClaim: {claimName: "+name+"}}]")
}

func TestVolumeTopology(t *testing.T) {
	for claim, want := range map[string]string{
		"":                                    "",
		"spec: {volumeName: on-a2}":           "a2",
		"spec: {volumeName: zoned}":           "b1",
		"spec: {volumeName: gone}":            "",
		"spec: {storageClassName: immediate}": "",
		"spec: {storageClassName: anywhere}":  "a1 a2 b1",
		"spec: {storageClassName: zone-b}":    "b1",
		"spec: {storageClassName: local}":     "a1 a2",
		"spec: {storageClassName: local, resources: {requests: {storage: 5Gi}}}":                                  "a1",
		"{metadata: {annotations: {volume.kubernetes.io/selected-node: a2}}, spec: {storageClassName: anywhere}}": "a2",
	} {
		c := withStorage()
		assert.Equal(t, want, accepting(c, claiming(c, "root", claim)), claim)
	}
}

func TestAPinnedPodHasFirstCallOnALocalVolume(t *testing.T) {
	c := withStorage()
	c.AddPod(NewPod(claiming(c, "first", "spec: {storageClassName: local}")), "a1")
	assert.Equal(t, "a2", accepting(c, claiming(c, "second", "spec: {storageClassName: local}")))
}

func TestAReadWriteOncePodClaimHasOneUser(t *testing.T) {
	c := withStorage()
	pod := claiming(c, "root", "spec: {volumeName: zoned, accessModes: [ReadWriteOncePod]}")
	assert.Equal(t, "b1", accepting(c, pod))
	c.AddPod(NewPod(pod), "b1")
	assert.Empty(t, accepting(c, pod))
}

func TestAPinnedPodHasFirstCallOnAVolumeThatOtherNodesReach(t *testing.T) {
	c := withStorage()
	c.SetVolume("roaming", parse[corev1.PersistentVolume]("{metadata: {name: roaming}, status: {phase: Available}, spec: {storageClassName: local, capacity: {storage: 20Gi}}}"))
	second := claiming(c, "second", "spec: {storageClassName: local, resources: {requests: {storage: 5Gi}}}")
	assert.Equal(t, "a1 a2 b1", accepting(c, second))
	c.AddPod(NewPod(claiming(c, "first", "spec: {storageClassName: local}")), "b1")
	assert.Equal(t, "a1", accepting(c, second))
}

func TestAnUnboundClaimFollowsThePodThatWasPinnedFirst(t *testing.T) {
	for _, class := range []string{"local", "anywhere"} {
		c := withStorage()
		pod := claiming(c, "shared", "spec: {storageClassName: "+class+"}")
		c.AddPod(NewPod(pod), "a2")
		assert.Equal(t, "a2", accepting(c, pod), class)
	}
}
