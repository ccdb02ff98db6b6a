package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestProcessDiesWithItsParent(t *testing.T) {
	const asParent = "GPUBERTH_TEST_PARENT_LOG"
	if log := os.Getenv(asParent); log != "" {
		child, err := Run(log, "sleep", "600")
		require.NoError(t, err)
		fmt.Println(child.PID())
		_, err = io.ReadAll(os.Stdin)
		require.NoError(t, err)
		return
	}

	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"="+filepath.Join(t.TempDir(), "log"))
	_, err := parent.StdinPipe()
	require.NoError(t, err)
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	pid, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	// The link is gone once the process has ended, even if nobody has reaped it.
	alive := func() bool {
		_, err := os.Readlink(filepath.Join("/proc", strings.TrimSpace(pid), "exe"))
		return err == nil
	}
	require.True(t, alive())

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	require.NoError(t, Await(t.Context(), "the child to die", func(context.Context) error {
		if alive() {
			return errors.New("it lives")
		}
		return nil
	}))
}
