package leader

import (
	"sync"

	"github.com/gpuberth/gpuberth/model"
)

// failingSlots is how many writes a namespace may have in flight after one has failed. Each that lands gives it one more.
const failingSlots = 2

// slots bound each namespace's writes in flight, so that one whose writes hang, or are costly to refuse, holds up only itself.
type slots struct {
	mu          sync.Mutex
	byNamespace map[string]*share
}

type share struct {
	taken, most int
	// waiting are the writes that found no slot, in order.
	waiting []*model.Action
}

func newSlots() *slots {
	return &slots{byNamespace: map[string]*share{}}
}

// take reports whether a write has a slot. If not, free returns it in its turn.
func (s *slots) take(action *model.Action) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	namespace := action.Object().GetNamespace()
	own := s.byNamespace[namespace]
	if own == nil {
		own = &share{most: writers}
		s.byNamespace[namespace] = own
	}
	if action.RefusedBefore {
		own.most = failingSlots
	}
	if own.taken >= own.most {
		own.waiting = append(own.waiting, action)
		return false
	}
	own.taken++
	return true
}

// free gives a write's slot up, and returns the waiting writes for which there are slots now.
func (s *slots) free(action *model.Action, result outcome) (next []*model.Action) {
	s.mu.Lock()
	defer s.mu.Unlock()
	namespace := action.Object().GetNamespace()
	own := s.byNamespace[namespace]
	own.taken--
	switch result {
	case landed:
		own.most = min(own.most+1, writers)
	case refused, timedOut:
		own.most = failingSlots
	default:
	}
	count := min(max(own.most-own.taken, 0), len(own.waiting))
	next, own.waiting = own.waiting[:count:count], own.waiting[count:]
	if own.taken+len(own.waiting) == 0 {
		delete(s.byNamespace, namespace)
	}
	return next
}
