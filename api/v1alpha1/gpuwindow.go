package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ConditionOpen says whether a window is open, and until when.
const ConditionOpen = "Open"

// The reasons of that condition.
const (
	ReasonOpen   = "Open"
	ReasonClosed = "Closed"
	// ReasonInvalid is for a window whose schedule the binder cannot read.
	ReasonInvalid = "Invalid"
)

// GPUWindow gives the hours in which preemptible VMs may use some nodes.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=gpuberth
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Delete=false"
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Hours,type=string,JSONPath=`.spec.hours`
// +kubebuilder:printcolumn:name=Days,type=string,JSONPath=`.spec.days`
// +kubebuilder:printcolumn:name=Zone,type=string,JSONPath=`.spec.timeZone`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Open")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.conditions[?(@.type=="Open")].message`,priority=1
type GPUWindow struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec GPUWindowSpec `json:"spec"`
	// +optional
	Status GPUWindowStatus `json:"status,omitzero"`
}

// GPUWindowSpec says where and when a window is open, and how it is cleared when it closes.
type GPUWindowSpec struct {
	// NodeSelector limits the window to nodes with these labels. Empty matches every node.
	// +kubebuilder:validation:MaxProperties=64
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`

	// Hours are when it opens and closes, such as 22:00-06:00, by the wall clock. Equal ends mean 24 hours.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *([01]?[0-9]|2[0-3]):[0-5][0-9] *- *([01]?[0-9]|2[0-3]):[0-5][0-9] *$')",message="hours must be two times of day from 0:00 to 23:59 with a dash between them, such as 22:00-06:00"
	Hours string `json:"hours"`

	// Days are those on which it opens, such as Mon or Monday, in any letter case. The default is every day.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=7
	// +kubebuilder:validation:items:MaxLength=16
	// +kubebuilder:validation:items:XValidation:rule="self.matches('(?i)^((mon|fri|sun)(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|sat(urday)?)$')",message="a day must be Mon, Tue, Wed, Thu, Fri, Sat or Sun"
	// +listType=atomic
	// +optional
	Days []string `json:"days,omitempty"`

	// TimeZone is a name in the IANA database.
	// +kubebuilder:default=UTC
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^[A-Z][-+_/A-Za-z0-9]*$') && self != 'Local' && timestamp('2026-01-01T00:00:00Z').getHours(self) >= 0",message="timeZone must be a name in the IANA database, such as Europe/Berlin or UTC"
	// +optional
	TimeZone string `json:"timeZone,omitempty"`

	// PreemptibleOnly keeps all other orders and VMs off these nodes, at any hour.
	// +optional
	PreemptibleOnly bool `json:"preemptibleOnly,omitempty"`

	// EvictPeriod is the time between rounds of evictions once the window has closed.
	// +kubebuilder:default="1m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$') && duration(self) >= duration('1s') && duration(self) <= duration('168h')",message="evictPeriod must be a duration from 1s to 168h, such as 1m"
	// +optional
	EvictPeriod *metav1.Duration `json:"evictPeriod,omitempty"`

	// Deadline is how long after closing the remaining VMs are evicted, whatever their disruption budgets say.
	// +kubebuilder:default="30m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$') && duration(self) <= duration('168h')",message="deadline must be a duration from 0s to 168h, such as 30m"
	// +optional
	Deadline *metav1.Duration `json:"deadline,omitempty"`
}

// GPUWindowStatus is the binder's record of a window. Everyone may read it, so it names no node and no tenant.
type GPUWindowStatus struct {
	// Nodes is how many nodes the window selects.
	// +optional
	Nodes int64 `json:"nodes"`

	// ClosedAt is when a closed window closed, or was made so. The deadline counts from then.
	// +optional
	ClosedAt *metav1.Time `json:"closedAt,omitempty"`

	// Cleared is true once a closed window has nobody left to evict. If its nodes then come to have some, it closes anew for those.
	// +optional
	Cleared bool `json:"cleared,omitempty"`

	// Round is the latest round of evictions since then.
	// +optional
	Round *Round `json:"round,omitempty"`

	// Conditions has Open.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Round is stored before it is carried out, so that a new leader finishes it and evicts nobody else.
type Round struct {
	// At is when it was decided.
	At metav1.Time `json:"at"`
	// VMIs are the UIDs of those that it evicts.
	// +listType=atomic
	VMIs []types.UID `json:"vmis"`
}

// GPUWindowList is a list of GPUWindows.
//
// +kubebuilder:object:root=true
type GPUWindowList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUWindow `json:"items"`
}
