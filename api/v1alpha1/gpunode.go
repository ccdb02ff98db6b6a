package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UnitType is how a unit reaches a VM.
// +kubebuilder:validation:Enum=Passthrough;MDev;VF
type UnitType string

// The unit types.
const (
	UnitPassthrough UnitType = "Passthrough"
	UnitMDev        UnitType = "MDev"
	UnitVF          UnitType = "VF"
)

// GPUNode is the inventory of the Node of the same name. That node's agent writes its status.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=gpuberth
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Cordoned,type=string,JSONPath=`.spec.cordoned`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type GPUNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec GPUNodeSpec `json:"spec"`
	// +optional
	Status GPUNodeStatus `json:"status,omitzero"`
}

// GPUNodeSpec is what the operator says about a node's GPUs.
type GPUNodeSpec struct {
	// Cordoned lists the cards or units that are out of service, by PCI address or mdev UUID.
	// +listType=atomic
	// +optional
	Cordoned []string `json:"cordoned,omitempty"`
}

// GPUNodeStatus is what the agent found.
type GPUNodeStatus struct {
	// Units lists every GPU and vGPU on the node, usable or not.
	// +listType=atomic
	// +optional
	Units []Unit `json:"units"`
}

// Unit is one thing that a VM can be given: a whole GPU, an mdev or a vGPU virtual function.
type Unit struct {
	// ID is the PCI address, or the mdev's UUID.
	ID   string   `json:"id"`
	Type UnitType `json:"type"`
	// PCIID is vendor:device, in lower case. An mdev has its parent's.
	// +optional
	PCIID string `json:"pciID,omitempty"`
	// +optional
	Model string `json:"model,omitempty"`
	// Profile is the vGPU type's name, without "NVIDIA " or "GRID ".
	// +optional
	Profile string `json:"profile,omitempty"`
	// NUMANode is absent when the kernel does not know it.
	// +optional
	NUMANode *int32 `json:"numaNode,omitempty"`
	// +optional
	IOMMUGroup *int32 `json:"iommuGroup,omitempty"`
	// DeviceNodes are what a pod needs to open the unit.
	// +listType=atomic
	// +optional
	DeviceNodes []string `json:"deviceNodes,omitempty"`
	// Class is the GPUClass that the unit belongs to, if any.
	// +optional
	Class string `json:"class,omitempty"`
	// Healthy is true if the unit can be given to a VM.
	Healthy bool `json:"healthy"`
	// Reason says in one word why it cannot.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message says why, and how to mend it.
	// +optional
	Message string `json:"message,omitempty"`
	// UsedBy is the pod to which kubelet has given the unit.
	// +optional
	UsedBy *PodReference `json:"usedBy,omitempty"`
}

// PodReference names a pod.
type PodReference struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
}

// GPUNodeList is a list of GPUNodes.
//
// +kubebuilder:object:root=true
type GPUNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUNode `json:"items"`
}
