//go:build upgrade

package upgrade

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// assertPlanKeeps checks that today's plan, on the input that the flags name, evicts nobody and leaves the devices as they are.
func assertPlanKeeps(t *testing.T, devices []v1alpha1.GPUDevice, flags ...string) {
	t.Helper()
	programs, err := cluster.Build(t.Context(), "kubectl-gpuberth")
	require.NoError(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(programs, "kubectl-gpuberth"), "plan", "-o", "json")
	cmd.Args, cmd.Env, cmd.Stderr = append(cmd.Args, flags...), []string{"HOME=" + t.TempDir()}, &stderr
	output, err := cmd.Output()
	require.NoError(t, err, stderr.String())

	type place struct{ Namespace, Name, Phase, NodeName string }
	var plan struct{ Devices, Evictions []place }
	require.NoError(t, json.Unmarshal(output, &plan))
	assert.Empty(t, plan.Evictions)
	require.NotEmpty(t, devices)
	for _, d := range devices {
		assert.Contains(t, plan.Devices, place{d.Namespace, d.Name, string(d.Status.Phase), d.Status.NodeName})
	}
}
