package fewest_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/model/internal/fewest"
)

// problem has candidates 0, 1, …, each of which gives some of each thing.
type problem struct {
	needs []int64
	gives [][]int64
}

func draw(random *rand.Rand, candidates, things int) (p problem, all []int) {
	for range things {
		p.needs = append(p.needs, random.Int64N(2*int64(candidates)))
	}
	for i := range candidates {
		all, p.gives = append(all, i), append(p.gives, nil)
		for range things {
			p.gives[i] = append(p.gives[i], random.Int64N(6))
		}
	}
	return p, all
}

func (p problem) lacks(picked []int) []int64 {
	lacking := slices.Clone(p.needs)
	for _, i := range picked {
		for k := range lacking {
			lacking[k] -= p.gives[i][k]
		}
	}
	return lacking
}

func TestItPicksWhatTryingEverySetWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		p, all := draw(random, 1+random.IntN(8), 1+random.IntN(3))
		var best []int
		for set, found := 0, false; set < 1<<len(all); set++ {
			picked := slices.DeleteFunc(append([]int(nil), all...), func(i int) bool { return set&(1<<i) == 0 })
			if fewest.Met(p.lacks(picked)) && (!found || len(picked) < len(best) || len(picked) == len(best) && slices.Compare(picked, best) < 0) {
				best, found = picked, true
			}
		}
		require.ElementsMatch(t, best, fewest.Pick(all, p.lacks), "%+v", p)
	}
}

func TestAHardProblemStillGetsASetOfWhichNoneCanBeSpared(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5 {
		p, all := draw(random, 64, 4)
		picked := fewest.Pick(all, p.lacks)
		require.True(t, fewest.Met(p.lacks(picked)))
		for i := range picked {
			assert.False(t, fewest.Met(p.lacks(slices.Concat(picked[:i], picked[i+1:]))))
		}
	}
}
