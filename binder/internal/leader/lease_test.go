package leader

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

type slowLock struct{ resourcelock.Interface }

func (slowLock) Identity() string { return "me" }

func (slowLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	time.Sleep(time.Second)
	return nil
}

func TestALeaseLapsesForGood(t *testing.T) {
	for name, asked := range map[string]bool{"asked in the gap": true, "renewed before anyone asked": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lease := &Lease{Interface: slowLock{}, Term: 10 * time.Second}
				renew := func() {
					require.NoError(t, lease.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "me"}))
				}
				renew()
				time.Sleep(7 * time.Second)
				renew()
				time.Sleep(8 * time.Second)
				assert.True(t, lease.held())

				time.Sleep(time.Second) // The term runs from when the renewal was sent.
				if asked {
					assert.False(t, lease.held())
				}
				renew()
				assert.False(t, lease.held())
			})
		})
	}
}
