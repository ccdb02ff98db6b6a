package annotation

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/naming"
)

// A tenant writes these, so any text must be safe, and one that has no effect must be warned of.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"true", " FALSE\r\n", "30 %", "101%", "2147483647", "2147483648", "-1", "*", "Tenant-A", "a/b", "\xff", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		read := func(name, value string) (Settings, bool) {
			annotations := map[string]string{naming.HoldAnnotation: "true", name: value}
			return Read(annotations), Check(annotations, nil) == nil
		}
		for _, name := range []string{naming.HoldAnnotation, naming.PreemptibleAnnotation, naming.LendToAnnotation, naming.MinAvailableAnnotation} {
			settings, _ := read(name, value)
			padded, _ := read(name, " "+value+"\r\n")
			require.Equal(t, settings, padded, name)
		}
		settings, sound := read(naming.MaxUnavailableAnnotation, value)
		limit := settings.Disruption.MaxUnavailable
		require.Equal(t, sound, limit.Given)
		require.True(t, limit.Of(10) >= 0 && (!limit.percent || limit.Of(10) <= 10))
		if settings, sound := read(naming.LendToAnnotation, value); !sound {
			require.Empty(t, settings.LendTo)
		}
	})
}
