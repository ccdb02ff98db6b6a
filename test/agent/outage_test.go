package agent_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

// cutOff makes the node's next agents fail to reach the API server, until restore is called.
func (n *node) cutOff() (restore func()) {
	var restored atomic.Bool
	n.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !restored.Load() {
			return nil, &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
		}
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}
	return func() { restored.Store(true) }
}

func TestLastKnownClassesAreServedWhileTheAPIServerIsAway(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	class := n.class("a", passthrough(gpu, "10de:2330"))
	process := n.spawn()
	n.cordon(h100B)
	n.awaitReason(h100B, "Cordoned", h100B)
	process.Kill()
	n.awaitOffered(gpu)

	n.patch(class, `{"spec": {"match": {"pciIDs": ["10de:2330", "10de:26b9"]}}}`)
	restore := n.cutOff()
	n.run()
	n.awaitOffered(gpu, h100A)
	require.NoError(t, n.kubelet.Restart())
	n.awaitOffered(gpu, h100A)
	assert.Equal(t, []string{h100A}, n.admit("vm", gpu, 1))

	restore()
	n.awaitOffered(gpu, h100A, l40sA, l40sB)
	n.awaitUnit(h100A, func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotNil(c, u.UsedBy) })
}

func TestADamagedStateFileIsReplaced(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	require.NoError(t, os.MkdirAll(filepath.Join(n.dir, "state"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "state", "state.json"), []byte(`{"classes": [{"na`), 0o600))
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitOffered(gpu, h100A, h100B)
	assert.Contains(t, n.state(), gpu)
}

func TestTheAgentMayStartBeforeKubelet(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.kubelet.Stop()
	require.NoError(t, errors.Join(os.RemoveAll(filepath.Join(n.dir, "device-plugins")), os.RemoveAll(filepath.Join(n.dir, "pod-resources"))))
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitReason(h100A, "KubeletUnavailable", "--kubelet-dir")
	require.NoError(t, n.kubelet.Resume())
	n.awaitOffered(gpu, h100A, h100B)
}

func TestUnitsSayWhenTheirNameCannotBeRegistered(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	require.NoError(t, os.Remove(filepath.Join(n.dir, "device-plugins", "kubelet.sock")))
	n.class("a", passthrough(gpu, "10de:2330"))
	n.run()
	n.awaitReason(h100A, "KubeletUnavailable", "cannot register "+gpu)
	require.NoError(t, n.kubelet.Restart())
	n.awaitOffered(gpu, h100A, h100B)
	n.awaitUnit(h100A, func(c *assert.CollectT, u v1alpha1.Unit) { assert.True(c, u.Healthy) })
}

func TestSIGTERMEndsTheAgentCleanly(t *testing.T) {
	t.Parallel()
	n := newNode(t, twoModels)
	n.class("a", passthrough(gpu, "10de:2330"))
	process := n.spawn()
	n.awaitOffered(gpu, h100A, h100B)
	process.Signal(syscall.SIGTERM)
	n.await(func(c *assert.CollectT) { assert.ErrorContains(c, process.Ended(), "exit status 0") })
	assert.Equal(t, []string{"kubelet.sock"}, n.sockets())
}

// It counts the whole process's goroutines and files, so it does not run in parallel.
func TestKubeletRestartingInATightLoopLeaksNothing(t *testing.T) {
	n := newNode(t, host.EightH100)
	n.class("a", passthrough(gpu, "10de:2330"))
	n.class("b", passthrough(other, "10de:22a3"))
	before := goleak.IgnoreCurrent()
	stop := n.run()
	served := func(c *assert.CollectT) {
		assert.Len(c, n.offered(gpu), 8)
		assert.Len(c, n.offered(other), 4)
	}
	n.await(served)
	first := n.admit("vm", gpu, 1)
	n.awaitUnit(first[0], func(c *assert.CollectT, u v1alpha1.Unit) { assert.NotNil(c, u.UsedBy) })
	goroutines, files := runtime.NumGoroutine(), openFiles(t)

	for range 6 {
		for range 50 {
			require.NoError(t, n.kubelet.Restart())
		}
		n.await(served)
	}
	assert.NotContains(t, n.admit("rest", gpu, 7), first[0])
	assert.ElementsMatch(t, []string{"kubelet.sock", naming.Socket(gpu), naming.Socket(other)}, n.sockets())
	n.await(func(c *assert.CollectT) {
		// Waiting takes a goroutine of its own.
		assert.LessOrEqual(c, runtime.NumGoroutine(), goroutines+1)
		assert.LessOrEqual(c, openFiles(c), files)
	})

	stop()
	n.kubelet.Stop()
	assert.Equal(t, []string{"kubelet.sock"}, n.sockets())
	// client-go keeps idle connections for the whole process.
	idle := goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop")
	n.await(func(c *assert.CollectT) {
		assert.NoError(c, goleak.Find(before, idle, goleak.IgnoreAnyFunction("github.com/stretchr/testify/assert.EventuallyWithT")))
	})
}

func openFiles(t require.TestingT) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}
