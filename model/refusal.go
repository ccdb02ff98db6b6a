package model

import "fmt"

// Reason says in one word why something is refused or waits. It is the reason of conditions and events.
type Reason string

// Why an order is refused or waits.
const (
	ClassNotFound Reason = "ClassNotFound"
	NotEntitled   Reason = "NotEntitled"
	OverBudget    Reason = "OverBudget"
	RawQuota      Reason = "RawQuota"
	OverMaxPerVM  Reason = "OverMaxPerVM"
	BadTenantTree Reason = "BadTenantTree"
	NoCapacity    Reason = "NoCapacity"
	// ClassNotReady lasts from a class's creation until pods on its resource name are being gated.
	ClassNotReady Reason = "ClassNotReady"
	// TooManyOrders refuses a device in a namespace where maxWaiting are Pending.
	TooManyOrders Reason = "TooManyOrders"
	// InvalidRequest is for what could not work in any cluster.
	InvalidRequest Reason = "InvalidRequest"
)

// Why a start, besides, is refused or waits.
const (
	DeviceNotFound  Reason = "DeviceNotFound"
	DeviceInUse     Reason = "DeviceInUse"
	NoFit           Reason = "NoFit"
	NodeUnavailable Reason = "NodeUnavailable"
	Reclaiming      Reason = "Reclaiming"
	WindowClosed    Reason = "WindowClosed"
	// NotPermitted is for a resource name that KubeVirt's permittedHostDevices leaves out.
	NotPermitted Reason = "NotPermitted"
	// AtQuotaGate is for a pod that has its GPUs and its node, and still has QuotaGate.
	AtQuotaGate Reason = "AtQuotaGate"
	// NotAligned is for a pod that kubelet rejected under its Topology Manager or CPU Manager policy.
	NotAligned Reason = "NotAligned"
)

// NotMigratable is why the migration of a VM with a class's GPUs is refused, or made to fail.
const NotMigratable Reason = "NotMigratable"

// Reclaimed is why a preemptible VM is evicted, unless that is WindowClosed.
const Reclaimed Reason = "Reclaimed"

// Refusal says why something cannot be had now. Fields that do not apply are zero.
type Refusal struct {
	Reason Reason
	// Message has the numbers and the way out. It names no other tenant.
	Message string

	Class string
	Count int64
	// Namespace is where the limit was set, or the grant is missing.
	Namespace string
	// Key is total, classes.<name>, memory or requests.<resource>.
	Key string
	// Limit and Used are in units, or for memory in bytes.
	Limit, Used int64

	misfits string // what a NoFit says, without its counts of nodes
	missing Lookup // the class or device that was not found
}

// String returns the reason and the message.
func (r *Refusal) String() string {
	return string(r.Reason) + ": " + r.Message
}

func refuse(reason Reason, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (r *Refusal) of(class string, count int64) *Refusal {
	r.Class, r.Count = class, count
	return r
}

func (r *Refusal) lacking(kind LookupKind, namespace, name string) *Refusal {
	r.missing = Lookup{kind, namespace, name}
	return r
}

func (r *Refusal) at(namespace string) *Refusal {
	r.Namespace = namespace
	return r
}
