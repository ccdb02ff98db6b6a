package queue

import "container/heap"

// minHeap has its least item first.
type minHeap[T any] struct {
	items   []T
	compare func(a, b T) int
}

func (h *minHeap[T]) push(item T) {
	h.items = append(h.items, item)
	heap.Fix(h, len(h.items)-1)
}

func (h *minHeap[T]) pop() T {
	least := h.items[0]
	heap.Pop(h)
	return least
}

// The rest is heap.Interface. Items do not pass through it, as each would have to be boxed.

func (h *minHeap[T]) Len() int           { return len(h.items) }
func (h *minHeap[T]) Less(i, j int) bool { return h.compare(h.items[i], h.items[j]) < 0 }
func (h *minHeap[T]) Swap(i, j int)      { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *minHeap[T]) Push(any)           { panic("use push") }

func (h *minHeap[T]) Pop() any {
	h.items = h.items[:len(h.items)-1]
	return nil
}
