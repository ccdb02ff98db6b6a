package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model/internal/score"
	"github.com/gpuberth/gpuberth/naming"
)

type class struct {
	flight
	obj         *v1alpha1.GPUClass
	name        string
	resource    corev1.ResourceName
	tolerations []corev1.Toleration
	scorer      *score.Scorer
	budgetKey   string
	written     time.Time // when its status last was

	pool       *pool
	shadowedBy []*class       // older classes that match some of the same units
	rivals     map[*class]int // the classes that it collides with, and on how many nodes
}

// offer is a resource name that some class has.
type offer struct {
	classes []*class // by name
	pool    *pool    // every ready node with the resource, for raw-name pods
}

func (c *class) deleting() bool {
	return c.obj.DeletionTimestamp != nil
}

// maxPerVM returns 0 if there is no limit.
func (c *class) maxPerVM() int64 {
	switch {
	case c.obj.Spec.MaxPerVM != nil:
		return int64(*c.obj.Spec.MaxPerVM)
	case c.obj.Spec.Mode == v1alpha1.ModeVGPU:
		return 1
	}
	return 0
}

func (c *class) needsGrant() bool {
	spec := &c.obj.Spec
	return spec.Access == v1alpha1.AccessGranted || spec.Access == "" && spec.Mode == v1alpha1.ModeVGPU
}

// memory returns the bytes in a unit, or 0 if the class does not say.
func (c *class) memory() int64 {
	if c.obj.Spec.Memory == nil {
		return 0
	}
	return c.obj.Spec.Memory.Value()
}

func (c *class) asClass() bool {
	return c.obj.Spec.RawUse == v1alpha1.RawUseAsClass || ownName(c.resource)
}

func ownName(resource corev1.ResourceName) bool {
	return strings.HasPrefix(string(resource), naming.ClassPrefix)
}

// allowsRaw reports whether a pod may ask for a resource without a device.
func (s *Snapshot) allowsRaw(resource corev1.ResourceName) bool {
	return !ownName(resource) && !slices.ContainsFunc(s.classesOn(resource), (*class).asClass)
}

// ClassTerms returns a class's terms, with their defaults. A maxPerVM of 0 is no limit.
func (s *Snapshot) ClassTerms(className string) (maxPerVM int64, needsGrant, allowsRaw bool) {
	c := s.classes[className]
	if c == nil {
		return 0, false, false
	}
	return c.maxPerVM(), c.needsGrant(), s.allowsRaw(c.resource)
}

func (s *Snapshot) classesOn(resource corev1.ResourceName) []*class {
	if o := s.byResource[resource]; o != nil {
		return o.classes
	}
	return nil
}

func (s *Snapshot) setClass(name string, obj *v1alpha1.GPUClass) {
	c := s.classes[name]
	if c != nil && obj != nil && c.obj.UID == obj.UID && equality.Semantic.DeepEqual(&c.obj.Spec, &obj.Spec) {
		if c.deleting() != (obj.DeletionTimestamp != nil) {
			s.wakeAll()
		}
		c.obj = obj
		c.observe(obj.ResourceVersion)
		s.enqueue(writeClass, key{Name: name})
		return
	}
	if c != nil {
		c.settle()
		delete(s.classes, name)
	}
	if obj != nil {
		s.classes[name] = newClass(obj)
	}
	s.reclassify(name)
}

func newClass(obj *v1alpha1.GPUClass) *class {
	c := &class{obj: obj, name: obj.Name, resource: obj.Resource(), scorer: score.New(obj.Spec.Scoring), budgetKey: "classes." + obj.Name}
	for _, toleration := range obj.Spec.Tolerations {
		c.tolerations = append(c.tolerations, corev1.Toleration(toleration))
	}
	return c
}

// reclassify rebuilds whatever follows from the classes. It is the one event that visits the whole cluster.
func (s *Snapshot) reclassify(changed string) {
	before := sets.KeySet(s.byResource)
	s.byResource = map[corev1.ResourceName]*offer{}
	byAge := slices.SortedFunc(maps.Values(s.classes), func(a, b *class) int {
		return cmp.Or(a.obj.CreationTimestamp.Compare(b.obj.CreationTimestamp.Time), cmp.Compare(a.name, b.name))
	})
	for i, c := range byAge {
		c.pool, c.rivals = newPool(c.resource, c), map[*class]int{}
		c.shadowedBy = slices.DeleteFunc(slices.Clone(byAge[:i]), func(older *class) bool { return !sharesUnits(older, c) })
		if s.byResource[c.resource] == nil {
			s.byResource[c.resource] = &offer{pool: newPool(c.resource, nil)}
		}
		o := s.byResource[c.resource]
		o.classes = append(o.classes, c)
		slices.SortFunc(o.classes, byClassName)
	}
	s.enqueueClasses()
	for _, n := range s.nodes {
		n.serves, n.collisions, n.entries = nil, nil, nil
		s.classify(n)
		s.enqueue(repairNode, key{Name: n.name})
	}
	for d := range s.devicesOf[changed] {
		s.change(d, func() { d.class = s.classes[changed] })
	}
	if !before.Equal(sets.KeySet(s.byResource)) {
		for _, p := range s.pods {
			s.postPod(p)
		}
	}
	s.enqueueBudgets()
	s.wakeAll()
}

// enqueueClasses queues every write that follows from the classes as a whole.
func (s *Snapshot) enqueueClasses() {
	for name := range s.classes {
		s.enqueue(writeClass, key{Name: name})
	}
	for k := range s.kubeVirts {
		s.enqueue(writeKubeVirt, k)
	}
}

func (s *Snapshot) sortedClasses() []*class {
	return slices.SortedFunc(maps.Values(s.classes), byClassName)
}

func byClassName(a, b *class) int {
	return cmp.Compare(a.name, b.name)
}

func classNames(classes []*class) []string {
	names := make([]string, len(classes))
	for i, c := range classes {
		names[i] = c.name
	}
	return names
}

// sharesUnits reports whether one unit could match two classes.
func sharesUnits(a, b *class) bool {
	x, y := a.obj.Spec.Match, b.obj.Spec.Match
	return x != nil && y != nil && a.obj.Spec.Mode == b.obj.Spec.Mode &&
		intersect(x.PCIIDs, y.PCIIDs) && intersect(x.Profiles, y.Profiles)
}

// intersect takes an empty list to match everything.
func intersect(a, b []string) bool {
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return strings.EqualFold(naming.Profile(x), naming.Profile(y)) })
	})
}

// NamesToGate returns, sorted, the classes' resource names outside gpuberth.io/.
// Admission must see the pods and VMIs that ask for them.
func (s *Snapshot) NamesToGate() []corev1.ResourceName {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.byResource)), ownName)
}

// SetGated records which of those names admission does see. A class on any other
// binds nothing, as a pod could take its units. Until it is called, all are taken as gated.
func (s *Snapshot) SetGated(names []corev1.ResourceName) {
	if gated := sets.New(names...); s.gated == nil || !gated.Equal(s.gated) {
		s.gated = gated
		s.enqueueClasses()
		s.wakeAll()
	}
}

func (s *Snapshot) isGated(c *class) bool {
	return s.gated == nil || ownName(c.resource) || s.gated.Has(c.resource)
}
