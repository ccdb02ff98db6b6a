package state

import (
	"cmp"
	"encoding/json"
	"hash/fnv"
	"maps"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/kubevirt"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/index"
	"github.com/gpuberth/gpuberth/model/internal/object"
	"github.com/gpuberth/gpuberth/naming"
)

// maxSpec is the most that is kept, as JSON, of a VM's spec or an instance type's. A larger one gives no estimate.
const maxSpec = 32 << 10

// estimator works out what a VM's launcher would need. It does so only when the controller asks, since one edit of an
// instance type can outdate any number of estimates, and most are of VMs that have no device.
type estimator struct {
	installation kubevirt.Installation
	// instancetypes are specs as JSON. A cluster's have no namespace.
	instancetypes map[object.Key]string
	// stateClaims are the names of the claims that keep TPM and EFI state, by VM.
	stateClaims index.Index[object.Key, string]
	// ofType has the VMs whose estimates rest on each instance type.
	ofType index.Index[object.Key, *VM]
}

func newEstimator() *estimator {
	return &estimator{
		instancetypes: map[object.Key]string{}, stateClaims: index.Index[object.Key, string]{}, ofType: index.Index[object.Key, *VM]{},
	}
}

// encode returns some JSON if that is small enough to keep, and its hash.
func encode(spec any) (text, hash string) {
	encoded, _ := json.Marshal(spec) // It has been decoded from JSON.
	sum := fnv.New64a()
	sum.Write(encoded)
	if len(encoded) <= maxSpec {
		text = string(encoded)
	}
	return text, strconv.FormatUint(sum.Sum64(), 36)
}

// estimateOf returns nil if the VM can have no hold, or is too large. It keeps its answer, so admission must not call it.
func (v *View) estimateOf(vm *VM) *v1alpha1.Needs {
	if !vm.estimated {
		vm.estimated = true
		v.estimator.estimate(vm)
		v.Cluster.Test(len(vm.spec) + len(v.estimator.instancetypes[vm.instancetype]))
	}
	return vm.estimate
}

func (e *estimator) estimate(vm *VM) {
	obj := &virtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Key.Namespace, Name: vm.Key.Name}}
	if vm.spec == "" || json.Unmarshal([]byte(vm.spec), &obj.Spec) != nil {
		return
	}
	vmi, _ := kubevirt.VMIOf(obj, func(namespace, name string, into kubevirt.Object) (bool, error) { // With an error it is the best guess.
		var spec *instancetypev1.VirtualMachineInstancetypeSpec
		switch into := into.(type) {
		case *instancetypev1.VirtualMachineInstancetype:
			spec = &into.Spec
		case *instancetypev1.VirtualMachineClusterInstancetype:
			spec = &into.Spec
		default:
			return false, nil
		}
		vm.instancetype = object.Key{Namespace: namespace, Name: name}
		e.ofType.Add(vm.instancetype, vm)
		return json.Unmarshal([]byte(e.instancetypes[vm.instancetype]), spec) == nil, nil
	})
	stateClaim := ""
	for name := range e.stateClaims[vm.Key] {
		stateClaim = max(stateClaim, name)
	}
	pod := e.installation.Launcher(vmi, stateClaim)
	if fit.CheckSize(&pod.Spec) == nil {
		vm.estimate = certain(needsOfPod(pod, fit.NewPod(pod)), vmi)
		vm.estimate.VM = vm.Key.Name
	}
}

// certain leaves out of an estimate what depends on KubeVirt's version, or on what it finds in the cluster.
func certain(needs *v1alpha1.Needs, vmi *virtv1.VirtualMachineInstance) *v1alpha1.Needs {
	maps.DeleteFunc(needs.NodeSelector, func(label, _ string) bool {
		guessed := strings.HasPrefix(label, virtv1.SupportedMachineTypeLabel) || label == corev1.LabelArchStable && vmi.Spec.Architecture == ""
		return guessed && vmi.Spec.NodeSelector[label] == ""
	})
	maps.DeleteFunc(needs.Requests, func(name corev1.ResourceName, _ int64) bool {
		return kubevirt.AsksAlways(name) || strings.Contains(strings.ToLower(string(name)), naming.ClassPrefix)
	})
	return needs
}

func (s *State) dropEstimate(vm *VM) {
	if vm != nil && vm.estimated {
		vm.estimate, vm.estimated = nil, false
		s.estimator.ofType.Remove(vm.instancetype, vm)
		s.report(VMChanged{vm})
	}
}

func (s *State) setInstancetype(key object.Key, spec *instancetypev1.VirtualMachineInstancetypeSpec) {
	text := ""
	if spec != nil {
		text, _ = encode(spec)
	}
	if text == s.estimator.instancetypes[key] {
		return
	}
	s.estimator.instancetypes[key] = text
	if text == "" {
		delete(s.estimator.instancetypes, key)
	}
	for vm := range s.estimator.ofType[key] {
		s.dropEstimate(vm)
	}
}

func (s *State) setInstallation(obj *virtv1.KubeVirt) {
	installation := kubevirt.InstallationOf(cmp.Or(obj, &virtv1.KubeVirt{}))
	installation.Config.PermittedHostDevices, installation.Config.MediatedDevicesConfiguration = nil, nil
	if equality.Semantic.DeepEqual(&installation, &s.estimator.installation) {
		return
	}
	s.estimator.installation = installation
	for _, vm := range s.VMs.byKey {
		s.dropEstimate(vm)
	}
}

func (s *State) setClaim(key object.Key, obj *corev1.PersistentVolumeClaim) {
	ownerOf := func(claim *corev1.PersistentVolumeClaim) object.Key {
		return object.Key{Namespace: key.Namespace, Name: kubevirt.StateClaimOwner(cmp.Or(claim, &corev1.PersistentVolumeClaim{}))}
	}
	before, after := ownerOf(s.cluster.Claim(key)), ownerOf(obj)
	s.cluster.SetClaim(key, obj)
	s.report(VolumesChanged{key})
	if before == after {
		return
	}
	s.estimator.stateClaims.Remove(before, key.Name)
	if after.Name != "" {
		s.estimator.stateClaims.Add(after, key.Name)
	}
	s.dropEstimate(s.VMs.byKey[before])
	s.dropEstimate(s.VMs.byKey[after])
}
