package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
)

// Repository returns a path under the root of the source tree that this program was built from.
func Repository(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../../..", filepath.Join(elements...))
}

// Tool returns the path of a program that the Makefile keeps in .cache/bin. A
// missing one is made first, so that a plain `go test` works in a fresh clone.
func Tool(ctx context.Context, name string) (string, error) {
	target := filepath.Join(".cache", "bin", name)
	if _, err := os.Stat(Repository(target)); err == nil {
		return Repository(target), nil
	}
	return Repository(target), runAlone(ctx, "make", target)
}

// Build compiles programs of cmd/ as the Makefile does, and returns their
// directory. They have the race detector if this program has.
func Build(ctx context.Context, names ...string) (string, error) {
	dir, args := Repository(".cache", "rig"), []string{"build", "-buildvcs=false", "-tags=grpcnotrace"}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, args = dir+"-race", append(args, "-race")
	}
	args = append(args, "-o", dir+"/")
	for _, name := range names {
		args = append(args, "./cmd/"+name)
	}
	return dir, runAlone(ctx, "go", args...)
}

// runAlone runs a command that writes to .cache, which the test binaries of several packages share.
func runAlone(ctx context.Context, program string, args ...string) error {
	lock, err := os.Open(Repository())
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = Repository()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
