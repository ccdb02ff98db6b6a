package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/model"
)

// overtake plays the leader's next decision about a device as a write that
// lands only after a new leader has taken over and done its work. That
// leader's own writes to the device are held back, so only its fence can stop the late one.
func (c *chaos) overtake(device string, meanwhile func()) {
	for rounds := 0; len(c.late) == 0 && rounds < 10; rounds++ {
		c.catchUp()
		c.plan()
		for _, action := range c.writes {
			if action.Verb == model.UpdateStatus && action.After.GetName() == device {
				c.late = append(c.late, action)
			} else {
				c.land(action)
			}
		}
	}
	c.writes = nil
	c.crash()
	meanwhile()
	for range 5 {
		c.catchUp()
		c.plan()
		for _, action := range c.writes {
			if action.Object().GetName() != device {
				c.land(action)
			}
		}
	}
	c.landLate()
	c.schedule()
}

// Each of these ends with a write that the fence must make fail.
var lateWrites = map[string]func(*chaos){
	"a bind": func(c *chaos) {
		c.editNode("n2", cordoned(true))
		c.device("other", "second", "h100", 4)
		c.overtake("second", func() {
			c.device("other", "rival", "h100", 4, func(d *v1alpha1.GPUDevice) { d.CreationTimestamp.Time = epoch })
		})
	},
	"the move of a hold": func(c *chaos) {
		c.device("other", "held", "h100", 4)
		c.quiesce()
		c.editNode("n1", cordoned(true))
		c.overtake("held", func() {
			c.editNode("n1", cordoned(false))
			c.device("other", "rival", "h100", 4)
		})
	},
	"the release of a device whose pod is at the gate": func(c *chaos) {
		c.editNode("n2", cordoned(true))
		c.vm("train", preemptible, h100s(1))
		c.begin("train")
		for c.devices()["train-gpu-0"] != "Attached n1" {
			c.round()
		}
		c.editNode("n1", cordoned(true))
		c.overtake("train-gpu-0", func() { c.editNode("n1", cordoned(false)) })
	},
}

func TestFenceStopsAFormerLeadersWrites(t *testing.T) {
	for name, play := range lateWrites {
		t.Run(name, func(t *testing.T) {
			faults := func(planted bug) []string {
				c := newChaos(t, 0, planted)
				c.classes()
				c.node("n1", 4)
				c.node("n2", 4)
				play(c)
				return c.checker.Faults()
			}
			assert.Empty(t, faults(bug{}))
			assert.NotEmpty(t, faults(bug{unfenced: true}), "the checker misses a leader that does not fence")
		})
	}
}
