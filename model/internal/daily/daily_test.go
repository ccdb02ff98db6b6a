package daily_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/model/internal/daily"
)

func at(t *testing.T, text string) time.Time {
	instant, err := time.Parse("2006-01-02 15:04", text)
	require.NoError(t, err)
	return instant
}

func parse(t *testing.T, hours, zone string, days ...string) *daily.Schedule {
	s, err := daily.Parse(hours, days, zone)
	require.NoError(t, err)
	return s
}

// changes returns, in UTC, when a schedule opens (+) and closes (-) in some days. It holds Next and Last to what Open says of every minute.
func changes(t *testing.T, s *daily.Schedule, from string, days int) (found []string) {
	last := at(t, from)
	for minute, end := last.Add(time.Minute), last.AddDate(0, 0, days); minute.Before(end); minute = minute.Add(time.Minute) {
		if s.Open(minute) == s.Open(last) {
			continue
		}
		require.WithinDuration(t, minute, s.Next(last), 0)
		require.WithinDuration(t, minute, s.Last(minute.Add(time.Second)), 0)
		found, last = append(found, map[bool]string{true: "+", false: "-"}[s.Open(minute)]+minute.Format("Mon 15:04")), minute
	}
	return found
}

func TestHowLongHoursAreOpen(t *testing.T) {
	for hours, want := range map[string]string{
		"00:00-01:00": "1h0m0s", "0:00-23:59": "23h59m0s", "1:00-0:00": "23h0m0s", "  1:00-0:00 ": "23h0m0s", "1:00 - 0:00": "23h0m0s",
		"23:59-23:59": "24h0m0s", "0:00-0:00": "24h0m0s", "22:00-06:00": "8h0m0s",
	} {
		var open time.Duration
		for s, since := parse(t, hours, ""), time.Duration(0); since < 24*time.Hour; since += time.Minute {
			if s.Open(at(t, "2026-01-05 00:00").Add(since)) {
				open += time.Minute
			}
		}
		assert.Equal(t, want, open.String(), hours)
	}
}

func TestAcrossMidnight(t *testing.T) {
	s := parse(t, "22:00-06:00", "UTC")
	for clock, want := range map[string]bool{"21:59": false, "22:00": true, "23:00": true, "03:00": true, "06:00": false} {
		assert.Equal(t, want, s.Open(at(t, "2026-01-05 "+clock)), clock)
	}
}

func TestDaysAreThoseOnWhichItOpens(t *testing.T) {
	assert.Equal(t, []string{"+Mon 22:00", "-Tue 06:00", "+Fri 22:00", "-Sat 06:00"}, changes(t, parse(t, "22:00-06:00", "", "mon", "FRIDAY"), "2026-01-05 00:00", 7))
	assert.Equal(t, []string{"+Sat 08:00", "-Mon 08:00"}, changes(t, parse(t, "8:00-8:00", "", "Sat", "Sun"), "2026-01-06 00:00", 7))
	assert.Equal(t, []string{"+Sun 15:00", "-Sun 17:00"}, changes(t, parse(t, "0:00-2:00", "Asia/Tokyo", "Mon"), "2026-01-06 00:00", 7))
	assert.Zero(t, parse(t, "0:00-0:00", "").Next(at(t, "2026-01-05 00:00")))
}

// In Berlin, 02:00 becomes 03:00 on 29 March 2026, and 03:00 becomes 02:00 on 25 October, both at 01:00 UTC.
func TestTheDaysWhenTheClocksChange(t *testing.T) {
	const spring, autumn = "2026-03-28 12:00", "2026-10-24 12:00"
	for _, c := range []struct {
		hours, from string
		want        []string
	}{
		{"22:00-06:00", spring, []string{"+Sat 21:00", "-Sun 04:00"}},
		{"22:00-06:00", autumn, []string{"+Sat 20:00", "-Sun 05:00"}},
		{"02:30-04:00", spring, []string{"+Sun 01:00", "-Sun 02:00"}},
		{"01:00-02:30", spring, []string{"+Sun 00:00", "-Sun 01:00"}},
		{"02:10-02:50", spring, nil},
		{"02:10-02:50", autumn, []string{"+Sun 00:10", "-Sun 00:50", "+Sun 01:10", "-Sun 01:50"}},
	} {
		assert.Equal(t, c.want, changes(t, parse(t, c.hours, "Europe/Berlin"), c.from, 1), "%s from %s", c.hours, c.from)
	}
}

func TestWhatIsRefused(t *testing.T) {
	for _, hours := range []string{"00:00_01:00", "0:00", "1:0-0:0", "63:59-23:59", "", "1:00-2:00-3:00"} {
		_, err := daily.Parse(hours, nil, "")
		require.ErrorContains(t, err, "are not two times of day", hours)
	}
	for _, zone := range []string{"Mars/Olympus", "Local", "+02:00"} {
		_, err := daily.Parse("1:00-2:00", nil, zone)
		require.ErrorContains(t, err, "is not in the IANA database", zone)
	}
	_, err := daily.Parse("1:00-2:00", []string{"Mo"}, "")
	require.EqualError(t, err, `"Mo" is not a day of the week`)
}

func FuzzParse(f *testing.F) {
	for _, seed := range [][3]string{
		{"22:00-06:00", "Fri", "Europe/Berlin"}, {"00:00-00:00", "sunday", ""}, {" 2:30 - 02:45", "Sun", "America/New_York"},
		{"24:00-01:00", "Mon", "UTC"}, {"-", "", "Local"}, {"09:00-17:00", "Sat", "Pacific/Apia"},
	} {
		f.Add(seed[0], seed[1], seed[2], uint32(1774746000))
	}
	f.Fuzz(func(t *testing.T, hours, day, zone string, unix uint32) {
		s, err := daily.Parse(hours, []string{day}, zone)
		if err != nil {
			return
		}
		now := time.Unix(int64(unix), 0)
		if next := s.Next(now); !next.IsZero() {
			require.True(t, next.After(now))
			require.Equal(t, s.Open(now), s.Open(next.Add(-time.Nanosecond)))
			require.NotEqual(t, s.Open(now), s.Open(next))
			require.True(t, next.Equal(s.Last(next)))
		}
	})
}
