package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// counts says how often each kind of thing has been done.
type counts struct {
	mu     sync.Mutex
	byKind map[string]int
	sum    int
}

func (c *counts) add(kind string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKind == nil {
		c.byKind = map[string]int{}
	}
	c.byKind[kind]++
	c.sum++
}

func (c *counts) total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sum
}

func (c *counts) kinds() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.byKind)
}

func (c *counts) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(c.byKind)) {
		parts = append(parts, fmt.Sprint(c.byKind[kind], " ", kind))
	}
	return strings.Join(parts, ", ")
}
