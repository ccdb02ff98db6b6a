package rig

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// Template is what a VMOption edits.
type Template = kubevirtv1.VirtualMachineInstanceTemplateSpec

// A VMOption shapes a VM or a VMI.
type VMOption func(*Template)

// VM returns a VM with two cores and 128Mi that should always run.
func VM(namespace, name string, options ...VMOption) *kubevirtv1.VirtualMachine {
	template := &Template{Spec: kubevirtv1.VirtualMachineInstanceSpec{Domain: kubevirtv1.DomainSpec{
		CPU:    &kubevirtv1.CPU{Cores: 2},
		Memory: &kubevirtv1.Memory{Guest: ptr.To(resource.MustParse("128Mi"))},
	}}}
	for _, option := range options {
		option(template)
	}
	return &kubevirtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       kubevirtv1.VirtualMachineSpec{RunStrategy: ptr.To(kubevirtv1.RunStrategyAlways), Template: template},
	}
}

// VMI returns a VMI that has no VM.
func VMI(namespace, name string, options ...VMOption) *kubevirtv1.VirtualMachineInstance {
	template := VM(namespace, name, options...).Spec.Template
	template.ObjectMeta.Namespace, template.ObjectMeta.Name = namespace, name
	return &kubevirtv1.VirtualMachineInstance{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

// GPUs adds count entries with a deviceName to gpus.
func GPUs(deviceName string, count int) VMOption {
	return func(t *Template) {
		devices := &t.Spec.Domain.Devices
		for range count {
			devices.GPUs = append(devices.GPUs, kubevirtv1.GPU{Name: fmt.Sprint("gpu", len(devices.GPUs)), DeviceName: deviceName})
		}
	}
}

// HostDevices adds count entries with a deviceName to hostDevices.
func HostDevices(deviceName string, count int) VMOption {
	return func(t *Template) {
		devices := &t.Spec.Domain.Devices
		for range count {
			devices.HostDevices = append(devices.HostDevices, kubevirtv1.HostDevice{Name: fmt.Sprint("host", len(devices.HostDevices)), DeviceName: deviceName})
		}
	}
}

// Class asks for count units of a class.
func Class(name string, count int) VMOption { return GPUs(naming.ClassPrefix+name, count) }

// NamedDevice asks for all units of a GPUDevice.
func NamedDevice(name string) VMOption { return GPUs(naming.DevicePrefix+name, 1) }

// Hold keeps the VM's GPUs while it is stopped.
func Hold() VMOption { return Annotation(naming.HoldAnnotation, "true") }

// Preemptible runs the VM on spare units.
func Preemptible() VMOption { return Annotation(naming.PreemptibleAnnotation, "true") }

// LendTo lends a held VM's GPUs while it is stopped.
func LendTo(whom string) VMOption { return Annotation(naming.LendToAnnotation, whom) }

// Annotation is put on the VMI, and so on its pods.
func Annotation(key, value string) VMOption {
	return func(t *Template) { metav1.SetMetaDataAnnotation(&t.ObjectMeta, key, value) }
}

// Label is put on the VMI, and so on its pods.
func Label(key, value string) VMOption {
	return func(t *Template) { metav1.SetMetaDataLabel(&t.ObjectMeta, key, value) }
}

// OnNode selects one node, by its hostname label.
func OnNode(name string) VMOption {
	return func(t *Template) { t.Spec.NodeSelector = map[string]string{corev1.LabelHostname: name} }
}

// CPU sets the VM's CPU request.
func CPU(quantity string) VMOption {
	return func(t *Template) {
		t.Spec.Domain.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(quantity)}
	}
}

// Pod returns a pod that asks for count of a resource name, or for nothing if count is 0.
func Pod(namespace, name string, resourceName corev1.ResourceName, count int64) *corev1.Pod {
	container := corev1.Container{Name: "main", Image: "simulated"}
	if count > 0 {
		container.Resources.Limits = corev1.ResourceList{resourceName: *resource.NewQuantity(count, resource.DecimalSI)}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
	}
}

// Device returns a tenant's order.
func Device(namespace, name, class string, count int32) *v1alpha1.GPUDevice {
	return &v1alpha1.GPUDevice{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.GPUDeviceSpec{ClassName: class, Count: &count},
	}
}

// Budget returns a namespace's budget "default".
func Budget(namespace string, spec v1alpha1.GPUBudgetSpec) *v1alpha1.GPUBudget {
	return &v1alpha1.GPUBudget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}, Spec: spec}
}
