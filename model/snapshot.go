// Package model makes every decision: who may order what, where it goes, and
// what must be written to bring that about. Admission, the binder, statuses and
// the command line all ask it, so they cannot disagree.
//
// It is deterministic, with no client, clock, goroutine, logger or global, and
// imports only api and naming from this module.
package model

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/fit"
	"github.com/gpuberth/gpuberth/model/internal/index"
	"github.com/gpuberth/gpuberth/model/internal/tree"
)

// Object is a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

type key = types.NamespacedName

func keyOf(obj metav1.Object) key {
	return key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Snapshot is what is known of a cluster, and what has been decided but not yet
// seen stored. Set, Delete, SetGated and Plan need it to themselves; the other
// methods only read.
type Snapshot struct {
	options Options
	cluster *fit.Cluster
	ledger  ledger
	queue   queue
	// warnings are for the next Plan to return.
	warnings []Warning
	// newClasses is set only by With. The binder has had no time to permit these classes.
	newClasses []string

	classes    map[string]*class
	byResource map[corev1.ResourceName]*offer
	gated      sets.Set[corev1.ResourceName] // nil: every name
	kubeVirts  map[key]*kubeVirt
	nodes      map[string]*node
	windows    map[string]*window

	devices   map[key]*device
	devicesOn index.Index[string, *device] // by node
	devicesOf index.Index[string, *device] // by class
	templates index.Index[key, *device]    // by the name of their VM or VMI
	// successors are the devices that have been seen bound in the place of others, by those others' UIDs.
	successors index.Index[types.UID, *device]
	byUID      map[types.UID]*device
	borrowedOn index.Index[string, *device] // by node
	shares     map[string][]claim           // likewise: the units that are both lent and borrowed
	earmarks   index.Index[string, *device] // by namespace
	pendingIn  index.Index[string, *device] // likewise, and no template devices

	pods        map[key]*pod
	bystanders  map[key]*fit.Pod
	vmis        map[types.UID]*vmi
	vmiByName   map[key]*vmi
	vmisNaming  index.Index[key, *vmi] // by device
	vms         map[key]*vm
	vmsNaming   index.Index[key, *vm] // by device
	reclaimers  sets.Set[*pod]
	vmisInGroup index.Index[key, *vmi] // by disruption group
	vmsInGroup  index.Index[key, *vm]  // likewise

	tree       *tree.Tree
	namespaces sets.Set[string]
	budgets    map[string]map[string]*budget       // by namespace, then name
	quotas     map[string]map[string]fit.Resources // likewise
}

// New returns the snapshot of an empty cluster.
func New(options Options) *Snapshot {
	return &Snapshot{
		options:     options,
		cluster:     fit.NewCluster(),
		ledger:      newLedger(),
		queue:       newQueue(),
		classes:     map[string]*class{},
		byResource:  map[corev1.ResourceName]*offer{},
		kubeVirts:   map[key]*kubeVirt{},
		nodes:       map[string]*node{},
		devices:     map[key]*device{},
		devicesOn:   index.Index[string, *device]{},
		devicesOf:   index.Index[string, *device]{},
		templates:   index.Index[key, *device]{},
		successors:  index.Index[types.UID, *device]{},
		byUID:       map[types.UID]*device{},
		pods:        map[key]*pod{},
		bystanders:  map[key]*fit.Pod{},
		vmis:        map[types.UID]*vmi{},
		vmiByName:   map[key]*vmi{},
		vmisNaming:  index.Index[key, *vmi]{},
		vms:         map[key]*vm{},
		vmsNaming:   index.Index[key, *vm]{},
		windows:     map[string]*window{},
		borrowedOn:  index.Index[string, *device]{},
		shares:      map[string][]claim{},
		earmarks:    index.Index[string, *device]{},
		pendingIn:   index.Index[string, *device]{},
		reclaimers:  sets.Set[*pod]{},
		vmisInGroup: index.Index[key, *vmi]{},
		vmsInGroup:  index.Index[key, *vm]{},
		tree:        tree.New(options.TenantPrefix),
		namespaces:  sets.Set[string]{},
		budgets:     map[string]map[string]*budget{},
		quotas:      map[string]map[string]fit.Resources{},
	}
}

// Set records an object as the API server has it. The snapshot may keep parts
// of it, so it must not be modified afterwards. Kinds that do not matter are ignored.
func (s *Snapshot) Set(obj Object) {
	s.record(obj, true)
}

// Delete records that an object has gone. Only its type, namespace and name are read.
func (s *Snapshot) Delete(obj Object) {
	s.record(obj, false)
}

func (s *Snapshot) record(obj Object, exists bool) {
	k := keyOf(obj)
	switch obj := obj.(type) {
	case *v1alpha1.GPUClass:
		s.setClass(k.Name, onlyIf(exists, obj))
	case *v1alpha1.GPUDevice:
		s.setDevice(k, onlyIf(exists, obj))
	case *v1alpha1.GPUBudget:
		s.setBudget(k, onlyIf(exists, obj))
	case *v1alpha1.GPUWindow:
		s.setWindow(k.Name, onlyIf(exists, obj))
	case *corev1.Node:
		s.setNode(k.Name, onlyIf(exists, obj))
	case *corev1.Pod:
		with(onlyIf(exists, obj), s.observeKubelet)
		s.setPod(k, onlyIf(exists && !finished(obj), obj))
	case *corev1.Namespace:
		s.setNamespace(k.Name, onlyIf(exists, obj))
	case *corev1.ResourceQuota:
		s.setQuota(k, onlyIf(exists, obj))
	case *virtv1.VirtualMachineInstance:
		s.setVMI(k, onlyIf(exists, obj))
	case *virtv1.VirtualMachine:
		s.setVM(k, onlyIf(exists, obj))
	case *virtv1.KubeVirt:
		s.setKubeVirt(k, onlyIf(exists, obj))
	case *corev1.PersistentVolumeClaim:
		s.cluster.SetClaim(k, onlyIf(exists, obj))
		s.queue.signal(blocker{onVolumes, ""})
	case *corev1.PersistentVolume:
		s.cluster.SetVolume(k.Name, onlyIf(exists, obj))
		s.queue.signal(blocker{onVolumes, ""})
	case *storagev1.StorageClass:
		s.cluster.SetStorageClass(k.Name, onlyIf(exists, obj))
		s.queue.signal(blocker{onVolumes, ""})
	}
}

func onlyIf[T any](exists bool, obj *T) *T {
	if exists {
		return obj
	}
	return nil
}
