//go:build kubevirt

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// needs is what decides where a pod can run.
type needs struct {
	Selector map[string]string
	Affinity *corev1.Affinity
	Requests map[corev1.ResourceName]int64
	Claims   []string
}

func needsOf(pod *corev1.Pod) needs {
	n := needs{Selector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity.DeepCopy(), Requests: map[corev1.ResourceName]int64{}}
	if n.Affinity != nil && n.Affinity.NodeAffinity != nil {
		terms := n.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		for i := range terms {
			terms[i].MatchFields = nil // the binder's pin
			slices.SortFunc(terms[i].MatchExpressions, func(a, b corev1.NodeSelectorRequirement) int { return strings.Compare(a.Key, b.Key) })
		}
		if len(terms[0].MatchExpressions) == 0 {
			n.Affinity = nil
		}
	}
	for name, amount := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		n.Requests[name] = amount.MilliValue()
	}
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			n.Claims = append(n.Claims, claim.ClaimName)
		}
	}
	return n
}

// Each is merged over a VM with two cores, 128Mi and one H100.
var launcherShapes = map[string]string{
	"plain":           `{}`,
	"model":           `{domain: {cpu: {model: EPYC-Rome}}}`,
	"passthrough":     `{domain: {cpu: {model: host-passthrough, features: [{name: svm}, {name: avx2, policy: optional}]}}}`,
	"forbidden":       `{domain: {cpu: {features: [{name: vmx, policy: require}, {name: mpx, policy: forbid}]}}}`,
	"machine":         `{domain: {machine: {type: pc-q35-rhel9.6.0}}}`,
	"topology":        `{domain: {cpu: {sockets: 2, cores: 8, threads: 2}, memory: {guest: 96Gi}}}`,
	"dedicated":       `{domain: {cpu: {cores: 4, dedicatedCpuPlacement: true}}}`,
	"emulator-thread": `{domain: {cpu: {cores: 4, dedicatedCpuPlacement: true, isolateEmulatorThread: true}}}`,
	"io-threads":      `{domain: {ioThreadsPolicy: supplementalPool, ioThreads: {supplementalPoolThreadCount: 4}}}`,
	"dedicated-io":    `{domain: {cpu: {dedicatedCpuPlacement: true}, ioThreadsPolicy: supplementalPool, ioThreads: {supplementalPoolThreadCount: 2}}}`,
	"sev":             `{domain: {launchSecurity: {sev: {policy: {encryptedState: true}}}, firmware: {bootloader: {efi: {secureBoot: false}}}}}`,
	"huge-pages":      `{domain: {memory: {guest: 8Gi, hugepages: {pageSize: 1Gi}}}}`,
	"requests":        `{domain: {memory: {guest: 8Gi}, resources: {requests: {cpu: "3", memory: 6Gi, ephemeral-storage: 1Gi}}}}`,
	"guaranteed":      `{domain: {memory: {guest: 4Gi}, resources: {limits: {cpu: "2", memory: 4Gi}}}}`,
	"overhead":        `{domain: {memory: {guest: 4Gi}, resources: {overcommitGuestOverhead: true}}}`,
	"headless":        `{domain: {devices: {autoattachGraphicsDevice: false, autoattachSerialConsole: false, autoattachPodInterface: false}}}`,
	"tpm":             `{domain: {devices: {tpm: {}}}}`,
	"e1000":           `{domain: {devices: {interfaces: [{name: default, model: e1000, masquerade: {}}]}}, networks: [{name: default, pod: {}}]}`,
	"container-disk":  `{volumes: [{name: root, containerDisk: {image: fedora}}]}`,
	"probe":           `{readinessProbe: {exec: {command: ["true"]}}}`,
	"placed":          `{nodeSelector: {zone: b}, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}}}}`,
}

func TestTheEstimateIsWhatEachLauncherAsksFor(t *testing.T) {
	r := rig.Use(t)
	kv := rig.KubeVirt()
	r.Edit(kv, func() {
		developer := kv.Spec.Configuration.DeveloperConfiguration
		developer.FeatureGates = append(developer.FeatureGates, "WorkloadEncryptionSEV")
	})
	r.Settle()

	kind, overcommitted := rig.Instancetype("large", "gpuberth.io/h100"), rig.Instancetype("overcommitted", "gpuberth.io/h100")
	kind.Spec.NodeSelector, kind.Spec.CPU.Model, kind.Spec.CPU.DedicatedCPUPlacement = map[string]string{"zone": "c"}, new("Skylake-Server"), new(true)
	overcommitted.Spec.Memory.Guest, overcommitted.Spec.Memory.OvercommitPercent = resource.MustParse("16Gi"), 25
	r.Create(kind, overcommitted)
	vms := []*kubevirtv1.VirtualMachine{rig.TypedVM(ns, "typed", "large"), rig.TypedVM(ns, "overcommitted", "overcommitted")}
	for name, shape := range launcherShapes {
		vm := rig.VM(ns, name, rig.Class("h100", 1))
		type merging kubevirtv1.VirtualMachineInstanceSpec // The spec's own decoder starts from nothing.
		require.NoError(t, yaml.UnmarshalStrict([]byte(shape), (*merging)(&vm.Spec.Template.Spec)))
		vms = append(vms, vm)
	}
	for _, vm := range vms {
		r.Create(vm)
	}
	r.Launcher(vms[0])
	r.Edit(kind, func() { kind.Spec.CPU.Guest, kind.Spec.NodeSelector = 32, nil })

	for _, vm := range vms {
		pod := r.Launcher(vm)
		r.Get(vm)
		vmi, err := kubevirt.VMIOf(vm, func(namespace, name string, into kubevirt.Object) (bool, error) {
			err := r.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, into)
			return err == nil, err
		})
		require.NoError(t, err)
		assert.Equal(t, needsOf(pod), needsOf(kubevirt.InstallationOf(kv).Launcher(vmi, "")), vm.Name)
	}
}
