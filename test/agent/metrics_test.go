package agent_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

func (n *node) get(t require.TestingT, path string) (status int, body string) {
	response, err := http.Get("http://" + n.address + path)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func (n *node) awaitAnswer(path string, status int, text string) {
	n.t.Helper()
	n.await(func(c *assert.CollectT) {
		got, body := n.get(c, path)
		assert.Equal(c, status, got, body)
		assert.Contains(c, body, text)
	})
}

// series returns a page that Prometheus' own parser and linter accept, less the prefix and the node that all lines share.
func (n *node) series(t require.TestingT) (lines []string) {
	_, page := n.get(t, "/metrics")
	problems, err := promlint.New(strings.NewReader(page)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
	shorten := strings.NewReplacer(`{node="`+n.name+`"}`, "", `node="`+n.name+`",`, "", n.name+"-", "", "\n", "")
	for line := range strings.Lines(page) {
		if rest, ok := strings.CutPrefix(line, "gpuberth_agent_"); ok && !strings.HasPrefix(rest, "info") {
			lines = append(lines, shorten.Replace(rest))
		}
	}
	return lines
}

func (n *node) awaitSeries(lines ...string) {
	n.t.Helper()
	n.await(func(c *assert.CollectT) { assert.Subset(c, n.series(c), lines) })
}

func TestMetricsCountUnitsAsTheGPUNodeDoes(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(h *host.Host) {
		twoModels(h)
		h.PCI(host.Function{Address: "0000:03:00.0", ID: "1a03:2000", Group: 3, Class: host.VGA, Driver: "ast"})
	})
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.cordon(h100B)
	n.awaitOffered(gpu, h100A)
	n.admit("vm", gpu, 1)
	n.await(func(c *assert.CollectT) {
		assert.Equal(c, []string{
			`allocations_total{resource="example.com/gpu",result="failure"} 0`,
			`allocations_total{resource="example.com/gpu",result="success"} 1`,
			`gpunode_current 1`,
			`kubelet_up 1`,
			`plugin_registered{resource="example.com/gpu"} 1`,
			`plugin_registrations_total{resource="example.com/gpu"} 1`,
			`unhealthy_units{class="a",reason="Cordoned"} 1`,
			`units{class="",type="Passthrough",health="healthy"} 2`,
			`units{class="",type="Passthrough",health="unhealthy"} 0`,
			`units{class="a",type="Passthrough",health="healthy"} 1`,
			`units{class="a",type="Passthrough",health="unhealthy"} 1`,
			`used_units{class=""} 0`,
			`used_units{class="a"} 1`,
		}, n.series(c))
	})
	n.cordon()
	n.awaitSeries(`units{class="a",type="Passthrough",health="healthy"} 2`)
	assert.NotContains(t, n.series(t), `unhealthy_units{class="a",reason="Cordoned"} 1`)
}

func TestMetricsCountAFailedAllocation(t *testing.T) {
	t.Parallel()
	n := serving(t, mixedTypes, vgpu(gpu, "T4-4Q"))
	_, err := n.tryAdmit("vm", gpu, 3)
	require.Error(t, err)
	n.awaitSeries(`allocations_total{resource="example.com/gpu",result="failure"} 1`, `allocations_total{resource="example.com/gpu",result="success"} 0`)
}

func TestMetricsShowWhetherNVMLAnswers(t *testing.T) {
	t.Parallel()
	n := newNode(t, fullCards)
	n.class("a", vgpu(gpu, "L40S-24Q"))
	n.run()
	n.awaitSeries(`nvml_up 0`, `unhealthy_units{class="",reason="ProfileUnknown"} 2`)
	installNVML(t, n.host, hostLibs)
	n.awaitSeries(`nvml_up 1`, `units{class="a",type="VF",health="healthy"} 2`)
}

func TestProbesPassWithoutTheAPIServer(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	restore := n.cutOff()
	n.run()
	n.awaitAnswer("/readyz", http.StatusOK, "ok")
	n.awaitAnswer("/healthz", http.StatusOK, "ok")
	n.awaitSeries(`gpunode_current 0`)
	restore()
	n.awaitSeries(`gpunode_current 1`)
}

func TestAnAgentIsAliveButNotReadyWithoutKubelet(t *testing.T) {
	t.Parallel()
	n := serving(t, twoModels, passthrough(gpu, "10de:2330", "10de:26b9"))
	n.awaitAnswer("/readyz", http.StatusOK, "ok")
	n.kubelet.Stop()
	n.awaitAnswer("/readyz", http.StatusServiceUnavailable, gpu+" is not registered with kubelet")
	n.awaitSeries(`kubelet_up 0`, `plugin_registered{resource="example.com/gpu"} 0`)
	n.awaitAnswer("/healthz", http.StatusOK, "ok")
	require.NoError(t, n.kubelet.Resume())
	n.awaitAnswer("/readyz", http.StatusOK, "ok")
	n.awaitSeries(`kubelet_up 1`, `plugin_registrations_total{resource="example.com/gpu"} 2`)
}

func TestEveryLineOfAJSONLogIsJSON(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.class("a", passthrough(gpu, "10de:2330"))
	process := n.spawn("--log-format=json", "--log-level=debug")
	n.awaitOffered(gpu, h100A, h100B)
	n.awaitAnswer("/readyz", http.StatusOK, "ok")
	process.Kill()
	text, err := os.ReadFile(filepath.Join(n.dir, "agent.log"))
	require.NoError(t, err)
	var messages []string
	for line := range strings.Lines(string(text)) {
		var record struct{ Msg string }
		// The kill may have cut the last line short.
		if strings.HasSuffix(line, "\n") {
			require.NoError(t, json.Unmarshal([]byte(line), &record), line)
		}
		messages = append(messages, record.Msg)
	}
	// The last is client-go's.
	assert.Subset(t, messages, []string{"Starting", "Unit is healthy", "Starting reflector"})
}

func TestAnAddressInUseStopsTheAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.run()
	kubeconfig := filepath.Join(n.dir, "kubeconfig")
	require.NoError(t, cluster.WriteKubeconfig(kubeconfig, n.config))
	output, err := command(t, "", "--node-name", n.name, "--kubeconfig", kubeconfig, "--metrics-bind-address", n.address,
		"--host-root", n.host.Root, "--kubelet-dir", n.dir, "--state-dir", t.TempDir())
	require.Error(t, err)
	assert.Equal(t, "gpuberth-agent: --metrics-bind-address: listen tcp "+n.address+": bind: address already in use\n", output)
}
