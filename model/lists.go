package model

import "slices"

// These are for short lists. All keep the order of the first, and only union may write to it.

func without[T comparable](list, drop []T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return slices.Contains(drop, item) })
}

func within[T comparable](list, keep []T) []T {
	return without(list, without(list, keep))
}

func union[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
