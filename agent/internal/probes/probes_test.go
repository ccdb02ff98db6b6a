package probes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAnAgentThatIsStuckIsNotAlive(t *testing.T) {
	var s Server
	s.Heartbeat()
	assert.NoError(t, s.alive())
	s.heartbeat.Store(new(time.Now().Add(-time.Hour)))
	assert.ErrorContains(t, s.alive(), "stuck for 1h")
}
