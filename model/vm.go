package model

import (
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/naming"
)

// vm is a VirtualMachine.
type vm struct {
	vmFacts
	// avoids holds the nodes where the scheduler refused its pod, and until when.
	// A new leader does not know them, which costs the VM one more try.
	avoids map[string]time.Time
	// rejections are by node, and are not stored either.
	rejections map[string]rejection
}

type vmFacts struct {
	key        key
	uid        types.UID
	hold       bool
	lendTo     string
	disruption disruption
	always     bool  // KubeVirt starts it again if its VMI is deleted
	restarts   bool  // KubeVirt starts it again if its pod is deleted
	named      []key // the GPUDevices in its template
	// Where it can run, as far as that is known while it is stopped.
	nodeSelector map[string]string
	nodeAffinity *corev1.NodeAffinity
	tolerations  []corev1.Toleration
	claims       []key
}

func vmFactsOf(obj *virtv1.VirtualMachine) vmFacts {
	strategy, _ := obj.RunStrategy() // KubeVirt refuses a VM for which this fails.
	facts := vmFacts{
		key: keyOf(obj), uid: obj.UID, always: strategy == virtv1.RunStrategyAlways,
		restarts: strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyRerunOnFailure,
	}
	template := obj.Spec.Template
	if template == nil {
		return facts
	}
	// CheckVM warns of a bad value.
	facts.hold, _ = flagIn(template.ObjectMeta.Annotations, naming.HoldAnnotation)
	facts.lendTo, _ = lendToIn(template.ObjectMeta.Annotations)
	facts.disruption = disruptionIn(template.ObjectMeta.Annotations)
	facts.nodeSelector, facts.tolerations = template.Spec.NodeSelector, template.Spec.Tolerations
	for _, volume := range template.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			facts.claims = append(facts.claims, key{Namespace: obj.Namespace, Name: volume.PersistentVolumeClaim.ClaimName})
		} else if volume.DataVolume != nil {
			facts.claims = append(facts.claims, key{Namespace: obj.Namespace, Name: volume.DataVolume.Name})
		}
	}
	if template.Spec.Affinity != nil {
		facts.nodeAffinity = template.Spec.Affinity.NodeAffinity
	}
	for _, e := range entriesOf(&template.Spec.Domain.Devices) {
		if name, ok := cutPrefixFold(e.deviceName, naming.DevicePrefix); ok {
			facts.named = append(facts.named, key{Namespace: obj.Namespace, Name: name})
		}
	}
	return facts
}

func (s *Snapshot) setVM(k key, obj *virtv1.VirtualMachine) {
	var facts vmFacts
	if obj != nil {
		facts = vmFactsOf(obj)
	}
	old := s.vms[k]
	if old != nil {
		if reflect.DeepEqual(old.vmFacts, facts) {
			return
		}
		s.touchVM(old)
		for _, name := range old.named {
			s.vmsNaming.Remove(name, old)
		}
		s.vmsInGroup.Remove(old.disruption.groupIn(k.Namespace), old)
		delete(s.vms, k)
	}
	// Whether they are held, and lent, is the VM's to say.
	defer func() {
		for _, d := range oldestFirst(s.templates[k]) {
			s.change(d, func() {})
		}
	}()
	if obj == nil {
		return
	}
	m := &vm{vmFacts: facts}
	if old != nil && old.uid == m.uid {
		m.avoids, m.rejections = old.avoids, old.rejections
	}
	if s.vms[k] = m; m.disruption.group != "" {
		s.vmsInGroup.Add(m.disruption.groupIn(k.Namespace), m)
	}
	for _, name := range m.named {
		s.vmsNaming.Add(name, m)
	}
	s.touchVM(m)
}

func (s *Snapshot) touchVM(m *vm) {
	for _, d := range s.devicesOfVM(m) {
		s.touch(d)
	}
	if v := s.vmiByName[m.key]; v != nil {
		s.touchVMI(v)
	}
}

// vmWith returns the VM of that name, if it has that UID.
func (s *Snapshot) vmWith(k key, uid types.UID) *vm {
	if m := s.vms[k]; m != nil && m.uid == uid {
		return m
	}
	return nil
}

// devicesOfVM returns the devices that a VM owns or names.
func (s *Snapshot) devicesOfVM(m *vm) []*device {
	devices := slices.DeleteFunc(s.templates[m.key].UnsortedList(), func(d *device) bool { return d.owner.UID != m.uid })
	for _, name := range m.named {
		if d := s.devices[name]; d != nil && !d.template {
			devices = append(devices, d)
		}
	}
	return devices
}

// isHeld reports whether a template device is to outlast its VMI. One that never bound holds nothing.
func (s *Snapshot) isHeld(d *device) bool {
	m := s.vmWith(d.ownerKey(), d.owner.UID)
	return d.template && m != nil && m.hold && d.target().counted()
}

// companions returns, oldest first, a device and those that some VM needs beside it, and those VMs.
func (s *Snapshot) companions(d *device) ([]*device, []*vm) {
	devices, vms := sets.New(d), sets.Set[*vm]{}
	for next := []*device{d}; len(next) > 0; next = next[1:] {
		users := s.vmsNaming[next[0].key].UnsortedList()
		if owner := s.vmWith(next[0].ownerKey(), next[0].owner.UID); owner != nil {
			users = append(users, owner)
		}
		for _, m := range users {
			if vms.Has(m) {
				continue
			}
			vms.Insert(m)
			for _, other := range s.devicesOfVM(m) {
				if !devices.Has(other) {
					devices.Insert(other)
					next = append(next, other)
				}
			}
		}
	}
	return oldestFirst(devices), vms.UnsortedList()
}
