//go:build lab

// Package lab runs gpuberth on real kubelets and containerd, installed by helm.
// The test binary runs itself again as process 1 of new network, PID and mount
// namespaces, so nothing of the lab is reachable from outside or outlives it.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuberth/gpuberth/test/internal/buildah"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/need"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const (
	cniPlugins = "/usr/lib/cni"

	busyboxImage = "localhost/busybox:lab"
	// The two tags of gpuberth's image hold the same programs.
	repository, firstTag, nextTag = "localhost/gpuberth", "first", "next"

	chartVersion = "0.0.1"

	// These pass the lab's directory and its cgroup to the inner test binary.
	dirVariable, cgroupVariable = "GPUBERTH_LAB_DIR", "GPUBERTH_LAB_CGROUP"
)

func TestMain(m *testing.M) {
	var err error
	if dir := os.Getenv(dirVariable); dir != "" && os.Getpid() == 1 {
		if err = start(context.Background(), dir, os.Getenv(cgroupVariable)); err == nil {
			m.Run()
			return
		}
	} else {
		need.Check("lab", true, "containerd", "ctr", "runc", cniPlugins+"/bridge", "buildah", "busybox", "dpkg-query", "ip", "nsenter")
		err = enclose()
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// enclose builds what the lab needs, which has no route out, and runs the tests in it.
func enclose() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Not TMPDIR: sockets live below, and nodes cannot see /run or /var.
	dir, err := os.MkdirTemp("/tmp", "gpuberth-lab-")
	if err != nil {
		return err
	}
	defer func() {
		if err == nil {
			err = os.RemoveAll(dir)
		} else {
			err = fmt.Errorf("%w; the lab's files stay in %s", err, dir)
		}
	}()
	if err := prepare(ctx, dir); err != nil {
		return err
	}
	cgroup, err := makeCgroup()
	if err != nil {
		return fmt.Errorf("making the lab's cgroup: %w", err)
	}

	inner := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	inner.Env = append(os.Environ(), dirVariable+"="+dir, cgroupVariable+"="+cgroup, "NO_PROXY=*")
	inner.Stdout, inner.Stderr = os.Stdout, os.Stderr
	// Unsharing the mounts, unlike cloning them, also makes them private.
	inner.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	// The death signal follows the thread.
	runtime.LockOSThread()
	return errors.Join(inner.Run(), removeCgroup(cgroup))
}

// prepare leaves the programs in dir/out, and in dir the images and the chart, packed as for a release.
func prepare(ctx context.Context, dir string) error {
	for _, name := range []string{"etcd", "helm", "kubelet"} {
		if _, err := cluster.Tool(ctx, name); err != nil {
			return err
		}
	}
	for _, step := range [][]string{
		{"go", "build", "-tags=grpcnotrace", "-ldflags=-s -w", "-o", dir + "/out/", "./cmd/" + rig.AgentName, "./cmd/" + rig.BinderName},
		{cluster.Repository("hack/image.sh"), repository + ":" + firstTag, dir + "/out", dir + "/gpuberth.tar"},
		{cluster.Repository(".cache/bin/helm"), "package", "deploy/chart", "--version", chartVersion, "--destination", dir},
	} {
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Dir = cluster.Repository()
		if _, err := output(cmd); err != nil {
			return err
		}
	}

	store := buildah.Store(cluster.Repository(".cache/image"))
	// It sleeps by default, so it is the sandbox image too.
	busybox, err := store.Base(buildah.Base{
		Name: "busybox", Packages: []string{"busybox-static"},
		Config: []string{"--env", "PATH=/usr/bin", "--cmd", "sleep inf"},
		Setup:  []string{"busybox", "--install", "-s", "/usr/bin"},
	})
	if err != nil {
		return err
	}
	_, err = store.Run("push", busybox, "docker-archive:"+dir+"/busybox.tar:"+busyboxImage)
	return err
}

// makeCgroup makes a cgroup below this process's own, whose limits so hold for the nodes too.
func makeCgroup() (string, error) {
	mount, err := exec.Command("findmnt", "--first-only", "--noheadings", "--types", "cgroup2", "--output", "TARGET").Output()
	if err != nil {
		return "", fmt.Errorf("looking for a cgroup2 mount: %w", err)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, own, _ := strings.Cut("\n"+string(membership), "\n0::")
	return os.MkdirTemp(filepath.Join(strings.TrimSpace(string(mount)), strings.TrimSpace(own)), "gpuberth-lab-")
}

// removeCgroup removes a cgroup whose processes have all ended, with those below it.
func removeCgroup(root string) error {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
