package promises

import (
	"encoding/json"
	"time"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// record is a hold's annotation.
type record struct {
	OrderedAt int64
	VM, Node  string
	Lost      bool
}

func (d *device) record() (r record) {
	_ = json.Unmarshal([]byte(d.Annotations[naming.RecordAnnotation]), &r) // Anything else is no record.
	return r
}

// restored returns the record with which a device was created, if it is another's.
func restored(d *device) *record {
	if r := d.record(); r.OrderedAt != 0 && r.OrderedAt != d.CreationTimestamp.Unix() {
		return &r
	}
	return nil
}

// checkRestore judges the first node of a restored device. For a minute it may take only the units that it had.
func (c *Checker) checkRestore(d *device) {
	early := d.Status.BoundAt != nil && d.Status.BoundAt.Sub(d.CreationTimestamp.Time) < time.Minute-time.Second
	switch was := d.backup; {
	case !early:
	case was.Node == "" || was.Lost:
		c.fault("a restore was overtaken: the device %s, which had no units, has bound within a minute", nameOf(d))
	case was.Node != d.node() && d.user() == "":
		c.fault("a restore was overtaken: the device %s, which was on %s, has bound on %s within a minute", nameOf(d), was.Node, d.node())
	}
}

// unrecorded says whether a hold would not be restored as it is.
func (c *Checker) unrecorded(d *device) string {
	m, r := c.vms[d.owner().UID], d.record()
	switch {
	case d.DeletionTimestamp != nil || d.template() && (m == nil || !m.holds || !d.counts()):
	case d.backup != nil && d.Status.BoundAt == nil && r == *d.backup:
	case r.OrderedAt == 0 || r.Node != d.Status.NodeName || r.Lost != (d.Status.Phase == v1alpha1.PhaseLost) || d.template() && r.VM != d.owner().Name:
		return "has a record that would not restore it"
	}
	return ""
}
