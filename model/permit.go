package model

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// kubeVirt is an installation that has a permittedHostDevices list. One without permits every name.
type kubeVirt struct {
	flight
	obj       *virtv1.KubeVirt
	permitted sets.Set[string]
}

func (s *Snapshot) setKubeVirt(k key, obj *virtv1.KubeVirt) {
	kv := s.kubeVirts[k]
	switch {
	case obj != nil && obj.Spec.Configuration.PermittedHostDevices != nil:
		if kv == nil {
			kv = &kubeVirt{}
			s.kubeVirts[k] = kv
		}
		kv.obj, kv.permitted = obj, namesIn(obj.Spec.Configuration.PermittedHostDevices)
		kv.observe(obj.ResourceVersion)
		s.enqueue(writeKubeVirt, k)
	case kv != nil:
		kv.settle()
		delete(s.kubeVirts, k)
	}
	s.enqueueClasses()
}

func namesIn(list *virtv1.PermittedHostDevices) sets.Set[string] {
	names := sets.Set[string]{}
	for _, entry := range list.PciHostDevices {
		names.Insert(entry.ResourceName)
	}
	for _, entry := range list.MediatedDevices {
		names.Insert(entry.ResourceName)
	}
	for _, entry := range list.USB {
		names.Insert(entry.ResourceName)
	}
	return names
}

// checkPermitted says what to add where, if KubeVirt would leave a class's VMIs Pending without a word.
func (s *Snapshot) checkPermitted(c *class) *Refusal {
	for _, k := range slices.SortedFunc(maps.Keys(s.kubeVirts), byKey) {
		if s.kubeVirts[k].permitted.Has(string(c.resource)) {
			continue
		}
		if HyperConvergedOf(s.kubeVirts[k].obj) != "" {
			return s.notPermittedByHCO(s.kubeVirts[k], c)
		}
		who := "an operator must add"
		if s.options.ManagePermittedHostDevices {
			if slices.Contains(s.newClasses, c.name) {
				continue // KubeVirt tries the VMI's pod again until the entry is there.
			}
			who = "the binder is adding it, and if this lasts an operator must add"
		}
		entries, _ := json.Marshal(entriesFor(c)) // Strings and booleans always marshal.
		return refuse(NotPermitted, "KubeVirt's permittedHostDevices leaves out %s, the resource name of class %s; %s %s to spec.configuration.permittedHostDevices of the KubeVirt %s",
			c.resource, c.name, who, entries, k)
	}
	return nil
}

// anySelector fills a field that KubeVirt requires, and does not read in an external entry.
const anySelector = "0000:0000"

// entriesFor returns the external entries that permit a class. Those of an mdev
// also keep virt-handler from removing it, but only if they spell its type as the kernel does.
func entriesFor(c *class) *virtv1.PermittedHostDevices {
	list, name, match := &virtv1.PermittedHostDevices{}, string(c.resource), c.obj.Spec.Match
	if match == nil {
		match = &v1alpha1.Match{}
	}
	for _, profile := range match.Profiles {
		for _, spelling := range spellings(profile) {
			list.MediatedDevices = append(list.MediatedDevices, virtv1.MediatedHostDevice{MDEVNameSelector: spelling, ResourceName: name, ExternalResourceProvider: true})
		}
	}
	if len(list.MediatedDevices) == 0 {
		selector := anySelector
		if len(match.PCIIDs) > 0 {
			selector = strings.ToUpper(match.PCIIDs[0])
		}
		list.PciHostDevices = []virtv1.PciHostDevice{{PCIVendorSelector: selector, ResourceName: name, ExternalResourceProvider: true}}
	}
	return list
}

var nvidiaProfile = regexp.MustCompile(`(?i)-\d+[ABCQ]$`)

// spellings returns a profile as drivers name it. NVIDIA's prefix depends on the card's age.
func spellings(profile string) []string {
	profile = strings.Join(strings.Fields(profile), " ")
	if !nvidiaProfile.MatchString(profile) {
		return []string{profile}
	}
	bare := naming.Profile(profile)
	if bare == strings.ToLower(bare) {
		bare = strings.ToUpper(bare)
	}
	if prefix, _, _ := strings.Cut(profile, " "); len(bare) < len(profile) {
		return []string{strings.ToUpper(prefix) + " " + bare}
	}
	return []string{"GRID " + bare, "NVIDIA " + bare}
}

// writeKubeVirt keeps the list in step with the classes. An annotation records
// the entries that the binder added, and it changes no others.
func (c *cycle) writeKubeVirt(kv *kubeVirt) {
	if kv.busy() || !c.options.ManagePermittedHostDevices || HyperConvergedOf(kv.obj) != "" {
		return
	}
	var before, ours virtv1.PermittedHostDevices
	_ = json.Unmarshal([]byte(kv.obj.Annotations[naming.PermittedAnnotation]), &before) // What cannot be read claims no entry.

	after := kv.obj.DeepCopy()
	list := after.Spec.Configuration.PermittedHostDevices
	theirs := namesIn(&virtv1.PermittedHostDevices{
		PciHostDevices:  without(list.PciHostDevices, before.PciHostDevices),
		MediatedDevices: without(list.MediatedDevices, before.MediatedDevices),
		USB:             list.USB,
	})
	for _, cl := range c.sortedClasses() {
		// A name that the operator has listed too keeps the entries of ours that it has, and gains none.
		entries := entriesFor(cl)
		if theirs.Has(string(cl.resource)) {
			entries.PciHostDevices = within(entries.PciHostDevices, before.PciHostDevices)
			entries.MediatedDevices = within(entries.MediatedDevices, before.MediatedDevices)
		}
		ours.PciHostDevices = union(ours.PciHostDevices, entries.PciHostDevices)
		ours.MediatedDevices = union(ours.MediatedDevices, entries.MediatedDevices)
	}
	list.PciHostDevices = union(without(list.PciHostDevices, without(before.PciHostDevices, ours.PciHostDevices)), ours.PciHostDevices)
	list.MediatedDevices = union(without(list.MediatedDevices, without(before.MediatedDevices, ours.MediatedDevices)), ours.MediatedDevices)

	delete(after.Annotations, naming.PermittedAnnotation)
	if len(namesIn(&ours)) > 0 {
		text, _ := json.Marshal(ours) // Strings and booleans always marshal.
		metav1.SetMetaDataAnnotation(&after.ObjectMeta, naming.PermittedAnnotation, string(text))
	}
	if !equality.Semantic.DeepEqual(after, kv.obj) {
		c.send(&kv.flight, &Action{Verb: Update, Before: kv.obj, After: after, Subject: referTo(virtv1.KubeVirtGroupVersionKind, keyOf(after), after.UID)})
	}
}
