package topology

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// switchedList has the GPUs "nsg": NUMA node n, its switch s, and that switch's GPU g.
func switchedList(nodes, switches, gpus int) (l map[string]*sysfs.Unit, ids []string) {
	l = map[string]*sysfs.Unit{}
	for n := range nodes {
		for s := range switches {
			for g := range gpus {
				u := &sysfs.Unit{}
				u.Unit = v1alpha1.Unit{ID: fmt.Sprintf("%d%d%d", n, s, g), Type: v1alpha1.UnitPassthrough, Healthy: true, NUMANode: new(int32(n))}
				u.Upstream = []string{fmt.Sprint("root", n), fmt.Sprint("port", n, s), fmt.Sprint("up", n, s), "down" + u.ID}
				l[u.ID] = u
				ids = append(ids, u.ID)
			}
		}
	}
	return l, ids
}

func TestPreferenceIsAsTightAsTheFreeUnitsAllow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// most returns how many IDs at most share a prefix.
	most := func(ids []string, prefix int) (n int) {
		count := map[string]int{}
		for _, id := range ids {
			count[id[:prefix]]++
			n = max(n, count[id[:prefix]])
		}
		return n
	}
	for range 2000 {
		l, free := switchedList(1+random.IntN(3), 1+random.IntN(3), 1+random.IntN(4))
		random.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
		free = free[:1+random.IntN(len(free))]
		size := 1 + random.IntN(len(free))

		got := Prefer(l, free, nil, size)
		require.Subset(t, free, got)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(got))), size)
		for _, prefix := range []int{1, 2} {
			if most(free, prefix) >= size {
				require.Equal(t, size, most(got, prefix), "%d of %v gave %v", size, free, got)
			}
		}
	}
}

func TestPreferenceGathersAroundWhatMustBeIncluded(t *testing.T) {
	l, ids := switchedList(2, 2, 2)
	assert.Equal(t, []string{"111", "110", "100"}, Prefer(l, ids, []string{"111"}, 3))
}

func TestPreferenceSurvivesOddRequests(t *testing.T) {
	l, ids := switchedList(1, 1, 2)
	assert.Equal(t, ids, Prefer(l, append([]string{"unknown"}, ids...), nil, 5))
	assert.Equal(t, []string{"unknown", "000"}, Prefer(l, ids, []string{"unknown"}, 2))
	assert.Empty(t, Prefer(l, ids, nil, -1))
	assert.Empty(t, Prefer(nil, ids, nil, 1))
}
