package model

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpuberth/gpuberth/naming"
)

// maxUnits is the most that one device may count, and that one VM may ask for.
const maxUnits = 1024

// CheckOrder says why a namespace may not order a count of a class, or nil if
// it may. It does not ask whether the units are free.
func (s *Snapshot) CheckOrder(namespace, className string, count int64) *Refusal {
	return s.checkOrders(namespace, []order{{className, count}}, premise{})
}

// RemainingBudget returns how many more units of a class a namespace may order.
// limited is false if there is no limit.
func (s *Snapshot) RemainingBudget(namespace, className string) (remaining int64, limited bool) {
	c, refusal := s.orderable(className)
	if refusal != nil {
		return 0, true
	}
	limits, refusal := s.limitsOn(namespace, c, premise{})
	if refusal != nil {
		return 0, true
	}
	if len(limits) == 0 {
		return 0, false
	}
	return tightest(limits).remainder(), true
}

type order struct {
	class string
	count int64
}

func ordersOf(devices []*device) []order {
	orders := make([]order, len(devices))
	for i, d := range devices {
		orders[i] = order{d.className(), d.count}
	}
	return orders
}

// checkOrders judges orders that bind together.
func (s *Snapshot) checkOrders(namespace string, orders []order, terms premise) *Refusal {
	terms.claims = slices.Clip(terms.claims)
	for _, o := range orders {
		if refusal := s.checkOrder(namespace, o, terms); refusal != nil {
			if refusal.Reason == OverBudget && terms.replaces > 0 {
				refusal.Message += fmt.Sprintf(" (the %d that this would replace are not counted)", terms.replaces)
			}
			if refusal.Reason == OverBudget && len(terms.without) > 0 && s.ledger.subtrees[refusal.Namespace].has(owed) {
				refusal.Message += " (preemptible VMs are not counted, as they would give way)"
			}
			return refusal.of(o.class, o.count)
		}
		terms.claims = append(terms.claims, claim{item{charged, o.class}, namespace, o.count})
	}
	return nil
}

func (s *Snapshot) checkOrder(namespace string, o order, terms premise) *Refusal {
	if o.count < 1 || o.count > maxUnits {
		return refuse(InvalidRequest, "the count must be from 1 to %d, and is %d", maxUnits, o.count)
	}
	c, refusal := s.orderable(o.class)
	if refusal != nil {
		return refusal
	}
	if refusal := checkMaxPerVM(c, o.count); refusal != nil {
		return refusal
	}
	limits, refusal := s.limitsOn(namespace, c, terms)
	if refusal != nil {
		return refusal
	}
	return exceeds(limits, o.count, "class "+c.name)
}

func (s *Snapshot) orderable(className string) (*class, *Refusal) {
	c := s.classes[className]
	switch {
	case c == nil:
		return nil, s.noSuchClass(className)
	case c.deleting():
		return nil, refuse(ClassNotFound, "class %s is being deleted and takes no new orders; choose another", className).lacking(LookupClass, "", className)
	}
	return c, nil
}

func (s *Snapshot) noSuchClass(name string) *Refusal {
	const shown = 10
	names := slices.Sorted(maps.Keys(s.classes))
	switch {
	case len(names) == 0:
		return refuse(ClassNotFound, "there is no GPUClass %q, nor any other; an operator must create it", name).lacking(LookupClass, "", name)
	case len(names) > shown:
		return refuse(ClassNotFound, "there is no GPUClass %q; `kubectl get gpuclasses` lists the %d that exist", name, len(names)).lacking(LookupClass, "", name)
	}
	return refuse(ClassNotFound, "there is no GPUClass %q; the classes are %s", name, strings.Join(names, ", ")).lacking(LookupClass, "", name)
}

func checkMaxPerVM(c *class, count int64) *Refusal {
	limit := c.maxPerVM()
	if limit == 0 || count <= limit {
		return nil
	}
	refusal := refuse(OverMaxPerVM, "%d units of class %s are more than its maxPerVM of %d; ask for fewer", count, c.name, limit)
	refusal.Limit = limit
	return refusal.of(c.name, count)
}

// limit is one key of one budget or raw quota, as it bears on one class.
type limit struct {
	namespace string
	source    source
	key       string
	max, used int64
	perUnit   int64 // 0: the class cannot be measured in this key
}

// source is the object that sets a limit.
type source struct{ kind, name string }

func (s source) String() string { return s.kind + " " + s.name }

const memoryKey = "memory"

func (l limit) remainder() int64 {
	if l.perUnit == 0 {
		return 0
	}
	return max(l.max-l.used, 0) / l.perUnit
}

func (l limit) format(amount int64) string {
	if l.key == memoryKey {
		return resource.NewQuantity(amount, resource.BinarySI).String()
	}
	return strconv.FormatInt(amount, 10)
}

// tightest returns the nearest of the limits that leave least.
func tightest(limits []limit) limit {
	best := limits[0]
	for _, l := range limits[1:] {
		if l.remainder() < best.remainder() {
			best = l
		}
	}
	return best
}

func exceeds(limits []limit, count int64, what string) *Refusal {
	if len(limits) == 0 || tightest(limits).remainder() >= count {
		return nil
	}
	l := tightest(limits)
	refusal := &Refusal{Reason: OverBudget, Namespace: l.namespace, Key: l.key, Limit: l.max, Used: l.used}
	terms := fmt.Sprintf("%s in namespace %s sets %s to %s, with %s in use there and below", l.source, l.namespace, l.key, l.format(l.max), l.format(l.used))
	if l.perUnit == 0 {
		refusal.Message = fmt.Sprintf("cannot have %d of %s: %s, and the class states no memory; an operator must set the class's memory", count, what, terms)
	} else {
		refusal.Message = fmt.Sprintf("cannot have %d of %s: %s, which leaves room for %d; free some, or have the limit raised", count, what, terms, l.remainder())
	}
	return refusal
}

// limitsOn returns every limit on a namespace's orders of a class, nearest
// first, or why it may order none.
func (s *Snapshot) limitsOn(namespace string, c *class, terms premise) ([]limit, *Refusal) {
	path, err := s.tree.Path(namespace)
	if err != nil {
		return nil, refuse(BadTenantTree, "%v; an operator must correct their %s labels", err, naming.ParentLabel).at(namespace)
	}
	if refusal := s.checkGrant(path, c); refusal != nil {
		return nil, refusal
	}
	limits := make([]limit, 0, 2*len(path))
	for _, at := range path {
		if len(s.budgets[at]) == 0 && len(s.quotas[at]) == 0 {
			continue
		}
		use := s.useAt(at, terms)
		quotas := s.rawLimits(at, c.resource, use)
		if len(quotas) > 0 && !s.budgetCovers(at, c) {
			l := tightest(quotas)
			refusal := refuse(RawQuota, "%s in namespace %s limits %s to %d, which counts only pods, so a held device would slip past it; an operator must add a GPUBudget there with total or classes.%s",
				l.source, at, l.key, l.max, c.name)
			refusal.Key, refusal.Limit, refusal.Used = l.key, l.max, l.used
			return nil, refusal.at(at)
		}
		limits = append(s.budgetLimits(limits, at, c, use), quotas...)
	}
	return limits, nil
}

func (s *Snapshot) checkGrant(path []string, c *class) *Refusal {
	if !c.needsGrant() {
		return nil
	}
	anyBudget := false
	for _, at := range path {
		granted := len(s.budgets[at]) == 0
		for _, b := range s.budgets[at] {
			anyBudget = true
			granted = granted || slices.Contains(b.obj.Spec.Grants, c.name) || slices.Contains(b.obj.Spec.Grants, "*")
		}
		if !granted {
			return refuse(NotEntitled, "class %s needs a grant, and no GPUBudget in namespace %s has it; an operator must add it to grants there", c.name, at).at(at)
		}
	}
	if !anyBudget {
		return refuse(NotEntitled, "class %s needs a grant, and there is no GPUBudget in namespace %s or above it; an operator must create one with the class in grants", c.name, path[0]).at(path[0])
	}
	return nil
}

// budgetLimits appends those of one namespace's budgets.
func (s *Snapshot) budgetLimits(limits []limit, namespace string, c *class, use balance) []limit {
	total, memory := s.totals(use)
	first := len(limits)
	for name, b := range s.budgets[namespace] {
		spec, source := &b.obj.Spec, source{"GPUBudget", name}
		if spec.Total != nil {
			limits = append(limits, limit{namespace, source, "total", int64(*spec.Total), total, 1})
		}
		if most, ok := spec.Classes[c.name]; ok {
			limits = append(limits, limit{namespace, source, c.budgetKey, int64(most), use.of(item{charged, c.name}), 1})
		}
		if spec.Memory != nil {
			limits = append(limits, limit{namespace, source, memoryKey, wholeUnits(*spec.Memory), memory, c.memory()})
		}
	}
	slices.SortStableFunc(limits[first:], func(a, b limit) int { return strings.Compare(a.source.name, b.source.name) })
	return limits
}

// totals sums the devices in a balance. Memory stops at the largest int64.
func (s *Snapshot) totals(use balance) (units, memory int64) {
	for _, sum := range use {
		if sum.kind != charged {
			continue
		}
		count := sum.count
		units += count
		if c := s.classes[sum.name]; c != nil && c.memory() > 0 {
			if count > (math.MaxInt64-memory)/c.memory() {
				memory = math.MaxInt64
			} else {
				memory += count * c.memory()
			}
		}
	}
	return units, memory
}

// wholeUnits rounds a limit down.
func wholeUnits(limit resource.Quantity) int64 {
	if limit.AsApproximateFloat64() >= math.MaxInt64 {
		return math.MaxInt64
	}
	value := limit.Value()
	if limit.CmpInt64(value) < 0 {
		value--
	}
	return value
}

// rawLimits returns a namespace's ResourceQuotas on a resource, which count its devices and raw-name pods together.
func (s *Snapshot) rawLimits(namespace string, name corev1.ResourceName, use balance) []limit {
	if len(s.quotas[namespace]) == 0 {
		return nil
	}
	used := use.of(item{raw, string(name)})
	for _, c := range s.classesOn(name) {
		used += use.of(item{charged, c.name})
	}
	var limits []limit
	for _, quota := range slices.Sorted(maps.Keys(s.quotas[namespace])) {
		if most, ok := s.quotas[namespace][quota][name]; ok {
			limits = append(limits, limit{namespace, source{"ResourceQuota", quota}, corev1.DefaultResourceRequestsPrefix + string(name), most, used, 1})
		}
	}
	return limits
}

// budgetCovers reports whether a namespace has a budget with total or this class.
func (s *Snapshot) budgetCovers(namespace string, c *class) bool {
	for _, b := range s.budgets[namespace] {
		if _, ok := b.obj.Spec.Classes[c.name]; ok || b.obj.Spec.Total != nil {
			return true
		}
	}
	return false
}

// checkRawUse judges units that a pod asks for by resource name. Budgets and
// grants do not apply; a raw quota does, once it has a budget beside it.
func (s *Snapshot) checkRawUse(namespace string, name corev1.ResourceName, count int64, alongside []*device) *Refusal {
	path, _ := s.tree.Path(namespace)
	var limits []limit
	for _, at := range path {
		if slices.ContainsFunc(s.classesOn(name), func(c *class) bool { return s.budgetCovers(at, c) }) {
			limits = append(limits, s.rawLimits(at, name, s.useAt(at, premise{claims: charges(charged, alongside)}))...)
		}
	}
	return exceeds(limits, count, string(name))
}
