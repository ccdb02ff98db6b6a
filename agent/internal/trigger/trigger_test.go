package trigger

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAwaitingAPodsEndPollsOftenAndCheaply(t *testing.T) {
	for pace, want := range map[Pace]time.Duration{{}: 10 * time.Second, {AwaitsPodEnd: true}: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			source := New(slog.New(slog.DiscardHandler))
			for range 7 {
				source.Next(t.Context(), pace, 8)
			}
			began := time.Now()
			assert.Equal(t, PollKubelet, source.Next(t.Context(), pace, 8))
			assert.Equal(t, want, time.Since(began))
		})
	}
}
