package leader

import (
	"sync"

	"github.com/gpuberth/gpuberth/model"
)

// slots bound each namespace's writes in flight, so that one whose writes hang holds up only itself.
type slots struct {
	mu    sync.Mutex
	taken map[string]int
	// waiting are the writes that found no slot, in order.
	waiting map[string][]*model.Action
}

func newSlots() *slots {
	return &slots{taken: map[string]int{}, waiting: map[string][]*model.Action{}}
}

// take reports whether a write has a slot. If not, free returns it in its turn.
func (s *slots) take(action *model.Action) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	namespace := action.Object().GetNamespace()
	if s.taken[namespace] >= writers {
		s.waiting[namespace] = append(s.waiting[namespace], action)
		return false
	}
	s.taken[namespace]++
	return true
}

// free gives a write's slot up, and returns the first write that has waited for one, if any has.
func (s *slots) free(action *model.Action) (next *model.Action) {
	s.mu.Lock()
	defer s.mu.Unlock()
	namespace := action.Object().GetNamespace()
	s.taken[namespace]--
	if s.taken[namespace] == 0 {
		delete(s.taken, namespace)
	}
	if waiting := s.waiting[namespace]; len(waiting) > 0 {
		next, s.waiting[namespace] = waiting[0], waiting[1:]
	}
	if len(s.waiting[namespace]) == 0 {
		delete(s.waiting, namespace)
	}
	return next
}
