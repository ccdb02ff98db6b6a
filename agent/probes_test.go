package agent

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnAgentThatHasStoppedGoingRoundIsNotAlive(t *testing.T) {
	var a agent
	a.heartbeat.Store(new(time.Now()))
	assert.NoError(t, a.alive())
	a.heartbeat.Store(new(time.Now().Add(-time.Hour)))
	assert.ErrorContains(t, a.alive(), "stuck for 1h")
}
