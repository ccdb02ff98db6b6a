package ledger_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/model/internal/ledger"
	"github.com/gpuberth/gpuberth/model/internal/tree"
)

func TestEachFigureOfANode(t *testing.T) {
	type figures struct{ unbooked, setAside, free, unused, borrowable, freeable int64 }
	for name, c := range map[string]struct {
		units ledger.Units
		want  figures
	}{
		"empty":              {ledger.Units{Allocatable: 8}, figures{8, 0, 8, 8, 8, 8}},
		"held and raw":       {ledger.Units{Allocatable: 8, Guaranteed: 4, Held: 3, Raw: 1}, figures{3, 0, 3, 3, 3, 5}},
		"borrowers give way": {ledger.Units{Allocatable: 8, Guaranteed: 6, Held: 6, Lendable: 4, Borrowed: 5}, figures{2, 0, 2, -3, 1, 2}},
		"half an earmark":    {ledger.Units{Allocatable: 8, Guaranteed: 6, Earmarked: 4}, figures{2, 2, 0, 2, 2, 8}},
		"over-booked":        {ledger.Units{Allocatable: 2, Guaranteed: 3, Earmarked: 2}, figures{-1, 0, -1, -1, -1, 2}},
	} {
		u := c.units
		assert.Equal(t, c.want, figures{u.Unbooked(), u.SetAside(), u.Free(), u.Unused(), u.Borrowable(), u.Freeable()}, name)
	}
}

func TestAnOverlayChangesOnlyItsOwnView(t *testing.T) {
	book := ledger.New(tree.New("tenant-"))
	var entries []ledger.Entry
	book.Replace(&entries, []ledger.Entry{
		{Kind: ledger.Guaranteed, Name: "gpu", Account: "n1", Count: 2},
		{Kind: ledger.GuaranteedQuota, Name: "h100", Account: "tenant-a-dev", Count: 2},
		{Kind: ledger.BorrowedQuota, Name: "h100", Account: "tenant-a", Count: 1},
	})
	plain := book.View()
	more := plain.Suppose(ledger.Entry{Kind: ledger.GuaranteedQuota, Name: "h100", Account: "tenant-a-ci", Count: 4})
	gone := plain.Suppose(ledger.Negated(entries)...)

	assert.Equal(t, int64(7), more.Usage("tenant-a").OfClass("h100"))
	assert.Equal(t, int64(2), more.Usage("tenant-a-dev").OfClass("h100"))
	assert.Equal(t, int64(6), more.WithoutBorrowers().Usage("tenant-a").OfClass("h100"))
	assert.Equal(t, int64(8), gone.Units("n1", "gpu", 8).Free())
	assert.Zero(t, gone.Usage("tenant-root").OfClass("h100"))

	assert.Equal(t, int64(6), plain.Units("n1", "gpu", 8).Free())
	assert.Equal(t, int64(3), plain.Usage("tenant-root").OfClass("h100"))
}
