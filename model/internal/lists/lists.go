// Package lists treats short slices as ordered sets. Each result keeps the order of the first argument.
package lists

import "slices"

// Without returns a new list of the items that are not in drop.
func Without[T comparable](list, drop []T) []T {
	return Where(list, func(item T) bool { return !slices.Contains(drop, item) })
}

// Within returns a new list of the items that are also in keep.
func Within[T comparable](list, keep []T) []T {
	return Where(list, func(item T) bool { return slices.Contains(keep, item) })
}

// Where returns a new list of the items that pass a test.
func Where[T any](list []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range list {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// Union appends the items that the list lacks. It may write to the list, as append does.
func Union[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
