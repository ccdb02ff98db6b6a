package agent_test

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

const classHead = "apiVersion: gpuberth.io/v1alpha1\nkind: GPUClass\nmetadata: {name: a100}\n"

// command runs the real program, and returns all that it printed.
func command(t *testing.T, stdin string, args ...string) (string, error) {
	t.Helper()
	program, err := binary()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestScanPrintsATable(t *testing.T) {
	h := build(t, host.Shapes["containers-beside-vms"])
	output, err := command(t, classHead+"spec: {mode: Passthrough, match: {pciIDs: [10DE:20B5]}}", "scan", "--host-root", h.Root, "--classes", "-")
	require.NoError(t, err, output)
	assert.Equal(t, `ID            TYPE         PCI-ID     MODEL           PROFILE  NUMA  GROUP  CLASS  STATUS
0000:17:00.0  Passthrough  10de:20b5  A100 PCIe 80GB  -        0     20     a100   HostDriver
0000:65:00.0  Passthrough  10de:20b5  A100 PCIe 80GB  -        0     21     a100   Healthy

0000:17:00.0: is on the host's driver nvidia; to give it to VMs, stop what uses it and bind it to VFIO: driverctl set-override 0000:17:00.0 vfio-pci
`, output)
}

func TestScanPrintsTheGPUNodesStatusAsJSON(t *testing.T) {
	h := build(t, host.EightH100)
	output, err := command(t, "", "scan", "--host-root", h.Root, "-o", "json")
	require.NoError(t, err, output)
	var status v1alpha1.GPUNodeStatus
	require.NoError(t, json.Unmarshal([]byte(output), &status))
	assert.Empty(t, h.Faults(status.Units))

	output, err = command(t, "", "scan", "--host-root", build(t, host.NoGPU).Root, "-o", "json")
	require.NoError(t, err, output)
	assert.JSONEq(t, `{"offered": 0, "used": 0, "withheld": 0, "unmatched": 0, "units": []}`, output)
}

func TestBadClassesAreRefusedWithTheCause(t *testing.T) {
	root := build(t, host.NoGPU).Root
	valid := classHead + "spec: {mode: VGPU}\n"
	for text, want := range map[string]string{
		classHead + "spec: {mode: vgpu}":                                    `document 1 (GPUClass a100): spec.mode is "vgpu"`,
		classHead + "spec: {mode: VGPU, match: {pciIDs: ['0x10de']}}":       `spec.match.pciIDs[0] is "0x10de"`,
		classHead + "spec: {mode: VGPU, match: {}}":                         "needs pciIDs or profiles",
		classHead + "spec: {mode: VGPU, match: {profile: [T4-4Q]}}":         `unknown field "spec.match.profile"`,
		classHead + "spec: {mode: Passthrough, match: {profiles: [T4-4Q]}}": "needs mode VGPU",
		classHead + "spec: {mode: VGPU, resourceName: h100}":                "must be domain/name",
		strings.Replace(valid, "a100", "A100", 1):                           `metadata.name is "A100"`,
		valid + "---\n" + valid:                                             "document 2 (GPUClass a100): an earlier GPUClass has the same name",
		"":                                                                  "holds no GPUClass",
		"apiVersion: v1\nkind: Pod":                                         "holds no GPUClass",
	} {
		output, err := command(t, text, "scan", "--host-root", root, "--classes", "-")
		require.Error(t, err, text)
		assert.Contains(t, output, want)
	}
}

func TestBadFlagsAreRefusedWithTheCause(t *testing.T) {
	empty := t.TempDir()
	for want, args := range map[string][]string{
		"has no sys and dev directories": {"scan", "--host-root", empty},
		"must be table or json":          {"scan", "--host-root", empty, "-o", "xml"},
		"reading --classes":              {"scan", "--host-root", empty, "--classes", empty + "/none"},
		"--node-name is required":        {},
		"reading --kubeconfig":           {"--node-name", "n", "--kubeconfig", empty + "/none"},
	} {
		output, err := command(t, "", args...)
		require.Error(t, err, want)
		assert.Contains(t, output, want)
	}
}

func TestTheAgentLinksNoHeavyClient(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", cluster.Repository("cmd", "gpuberth-agent")).Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "k8s.io/client-go/rest")
	for _, heavy := range []string{"k8s.io/client-go/kubernetes", "k8s.io/client-go/informers", "k8s.io/client-go/discovery", "controller-runtime", "client_golang"} {
		assert.NotContains(t, string(packages), heavy)
	}
}
