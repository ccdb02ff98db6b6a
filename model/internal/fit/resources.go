package fit

import (
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resources are in the scheduler's units: CPU in thousandths, the rest whole.
type Resources map[corev1.ResourceName]int64

// ceiling is beyond any real node. Capping amounts there keeps an absurd request from wrapping round.
const ceiling = math.MaxInt64 >> 10

func resourcesOf(list corev1.ResourceList) Resources {
	amounts := make(Resources, len(list)+1)
	for name, quantity := range list {
		// An exact comparison would write out every digit of 1e999999999.
		switch size := quantity.AsApproximateFloat64(); {
		case name != corev1.ResourceCPU && size < ceiling:
			amounts[name] = quantity.Value()
		case name == corev1.ResourceCPU && size < ceiling/1000:
			amounts[name] = quantity.MilliValue()
		default:
			amounts[name] = ceiling
		}
	}
	return amounts
}

func (r Resources) add(other Resources, sign int64) {
	for name, amount := range other {
		r[name] += sign * amount
	}
}

// Lacks returns the first resource, by name, of which the request wants more
// than is left. Fit is strict: a resource that is not listed is zero.
func Lacks(total, used, request Resources) (lacking corev1.ResourceName, found bool) {
	for name, amount := range request {
		if amount > 0 && amount > total[name]-used[name] && (!found || name < lacking) {
			lacking, found = name, true
		}
	}
	return lacking, found
}

// Format writes an amount as a quantity. Bytes are rounded up to whole mebibytes.
func Format(name corev1.ResourceName, amount int64) string {
	if name == corev1.ResourceCPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	}
	const mebi = 1 << 20
	if amount > mebi {
		return resource.NewQuantity((amount+mebi-1)/mebi*mebi, resource.BinarySI).String()
	}
	return resource.NewQuantity(amount, resource.DecimalSI).String()
}

// IsRoom reports whether a resource is CPU, memory or huge pages.
func IsRoom(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}
