package naming

import "strings"

// Profile returns a vGPU type's name without its "NVIDIA " or "GRID ". Profiles
// are compared in this form, ignoring letter case.
func Profile(name string) string {
	words := strings.Fields(name)
	if len(words) > 1 && (strings.EqualFold(words[0], "NVIDIA") || strings.EqualFold(words[0], "GRID")) {
		words = words[1:]
	}
	return strings.Join(words, " ")
}

// NamesProfile reports whether what a user has written stands for a driver's profile.
// NVIDIA's own tools keep only the last word of a name such as "RTX Pro 6000 Blackwell DC-48C".
func NamesProfile(written, profile string) bool {
	written, last := Profile(written), profile[strings.LastIndex(profile, " ")+1:]
	return profile != "" && (strings.EqualFold(written, profile) || strings.EqualFold(written, last) && IsNVIDIAProfile(last))
}

// IsNVIDIAProfile reports whether a profile ends as NVIDIA's do: in a dash, a size and a series, as T4-4Q does, and
// perhaps in a variant, as A100D-1-10CME and M10-2B4 do.
func IsNVIDIAProfile(profile string) bool {
	const digits = "0123456789"
	dash := strings.LastIndex(profile, "-")
	ending := strings.ToUpper(profile[dash+1:])
	series := strings.TrimLeft(ending, digits)
	if dash < 0 || series == ending || series == "" || !strings.ContainsAny(series[:1], "ABCQ") {
		return false
	}
	switch variant := series[1:]; variant {
	case "ME", "NOME", "MEALL", "GFX":
		return true
	default:
		return strings.Trim(variant, digits) == ""
	}
}
