package invariant

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/test/internal/kubelet"
)

func TestUnitGivenTwice(t *testing.T) {
	card := func(variable, address, group string) kubelet.Admission {
		return kubelet.Admission{Env: map[string]string{variable: address}, DeviceNodes: []string{"/dev/vfio/" + group, "/dev/vfio/vfio"}}
	}
	var w Watcher
	w.Admitted("gpu-1", map[string]kubelet.Admission{"a": card("NEW", "0000:41:00.0", "1"), "b": card("NEW", "0000:81:00.0", "2")})
	assert.Empty(t, w.faults)

	w.Admitted("gpu-1", map[string]kubelet.Admission{"a": card("NEW", "0000:41:00.0", "1"), "b": card("OLD", "0000:41:00.0", "1")})
	assert.Equal(t, []string{"/dev/vfio/1 on gpu-1 was given to both a and b", "0000:41:00.0 on gpu-1 was given to both a and b"}, w.faults)
}
