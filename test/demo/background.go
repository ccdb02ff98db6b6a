package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

const (
	statePrefix = "gpuberth-demo-"
	plugin      = "kubectl-gpuberth"
)

const usage = `
  export KUBECONFIG=%[1]s/kubeconfig PATH=%[1]s/bin:$PATH
  kubectl gpuberth classes
  kubectl apply -f deploy/examples/vm.yaml
  kubectl gpuberth why vm/trainer
  kubectl gpuberth nodes

The nodes' /sys and /dev are in .demo/hosts and the logs in .demo/state/log. "make demo-down" ends it.
`

func home(elements ...string) string {
	return cluster.Repository(".demo", filepath.Join(elements...))
}

// up starts "demo serve" in a session of its own, and relays its output until it is ready.
func up(ctx context.Context) error {
	if pid, err := server(); err != nil {
		return err
	} else if pid != 0 {
		fmt.Printf("The demo's cluster is already running.\n"+usage, home())
		return nil
	}
	if err := errors.Join(removeFiles(), os.MkdirAll(home("bin"), 0o755)); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.Create(home("demo.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(self, "serve")
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	progress, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	if _, err := io.Copy(os.Stdout, progress); err != nil {
		return err
	}
	if _, err := os.Stat(home("kubeconfig")); err != nil {
		return fmt.Errorf("the cluster did not start (%w); its logs are in .demo/state/log:\n%s", cmd.Wait(), cluster.Tail(log.Name(), 40))
	}
	fmt.Printf(usage, home())
	return nil
}

// serve runs the cluster until it is told to stop. It writes the kubeconfig last, as the sign of success.
func serve(ctx context.Context) error {
	lock, err := os.Create(home("lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	// The repository's path may be too long for sockets.
	state, err := os.MkdirTemp("", statePrefix)
	if err != nil {
		return err
	}
	if err := errors.Join(os.Symlink(state, home("state")), linkPrograms(ctx)); err != nil {
		return err
	}
	r, err := start(ctx, state, home("hosts"))
	if err != nil {
		return err
	}
	defer r.Stop()
	if err := errors.Join(cluster.WriteKubeconfig(home("kubeconfig"), r.Admin), syscall.Dup3(syscall.Stderr, syscall.Stdout, 0)); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

// linkPrograms puts kubectl and the plugin in .demo/bin, the plugin also under the name by which kubectl asks it for completions.
func linkPrograms(ctx context.Context) error {
	fmt.Println("Building the kubectl plugin")
	kubectl, err := cluster.Tool(ctx, "kubectl")
	if err != nil {
		return err
	}
	dir, err := cluster.Build(ctx, plugin)
	if err != nil {
		return err
	}
	return errors.Join(os.Symlink(kubectl, home("bin", "kubectl")),
		os.Symlink(filepath.Join(dir, plugin), home("bin", plugin)), os.Symlink(plugin, home("bin", "kubectl_complete-gpuberth")))
}

func down(ctx context.Context) error {
	if err := cluster.Await(ctx, "the demo's cluster to stop", func(context.Context) error {
		pid, err := server()
		if pid == 0 {
			return err
		}
		return errors.Join(fmt.Errorf("process %d is running", pid), syscall.Kill(pid, syscall.SIGTERM))
	}); err != nil {
		return err
	}
	fmt.Println("The demo's cluster is down.")
	return removeFiles()
}

// server returns the ID of the process that holds the lock, or 0. Unlike one
// read from a file, it cannot belong to a later, unrelated process.
func server() (int, error) {
	lock, err := os.Open(home("lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer lock.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0, err
	}
	return int(holder.Pid), nil
}

func removeFiles() error {
	if state, err := os.Readlink(home("state")); err == nil && strings.HasPrefix(filepath.Base(state), statePrefix) {
		if err := os.RemoveAll(state); err != nil {
			return err
		}
	}
	return os.RemoveAll(home())
}
