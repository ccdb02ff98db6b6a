package layout

import (
	"fmt"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// Trouble is why a card is not as its layout says.
type Trouble struct {
	State   v1alpha1.CardState `json:"state"`
	Reason  string             `json:"reason"`
	Message string             `json:"message"`
}

func waiting(reason, format string, args ...any) *Trouble {
	return &Trouble{v1alpha1.CardWaiting, reason, fmt.Sprintf(format, args...)}
}

func failed(reason, format string, args ...any) *Trouble {
	return &Trouble{v1alpha1.CardFailed, reason, fmt.Sprintf(format, args...)}
}

func changing(format string, args ...any) *Trouble {
	return &Trouble{v1alpha1.CardChanging, "", fmt.Sprintf(format, args...)}
}

// impossible reports whether the card itself rules out what is wanted.
func (t *Trouble) impossible() bool {
	return t != nil && (t.Reason == v1alpha1.ReasonUnknownProfile || t.Reason == v1alpha1.ReasonCountTooLarge || t.Reason == v1alpha1.ReasonNotCreatable)
}

// awaitsTypes reports whether the card's driver has yet to list vGPU types.
func (t *Trouble) awaitsTypes() bool {
	return t != nil && (t.Reason == v1alpha1.ReasonNoVGPUDriver || t.Reason == v1alpha1.ReasonNoSRIOV)
}

func unreadable(err error) *Trouble {
	return failed(v1alpha1.ReasonUnreadable, "cannot %v; if this lasts, look for the device in the kernel's log", err)
}
