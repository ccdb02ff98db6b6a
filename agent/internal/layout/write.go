package layout

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// A write to sysfs runs the driver's code, and may block for good. So a child makes it, which
// can be killed. These hold its file and its line, and are set nowhere else.
const (
	fileVariable = "GPUBERTH_WRITE_FILE"
	lineVariable = "GPUBERTH_WRITE_LINE"
)

// init turns the process into such a child. Doing so here lets any program that links this
// package be its own child, with no help from its main.
func init() {
	path := os.Getenv(fileVariable)
	if path == "" {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err == nil {
		_, err = file.WriteString(os.Getenv(lineVariable) + "\n")
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		fmt.Fprint(os.Stderr, failure.Err)
		os.Exit(1)
	}
	syscall.Exit(0) // Under the race detector, os.Exit would sleep for a second.
}

func (e Executor) write(ctx context.Context, path, line string) error {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args = []string{"gpuberth-agent (writing " + path + ")"}
	cmd.Env, cmd.SysProcAttr = []string{fileVariable + "=" + e.Root + path, lineVariable + "=" + line}, &syscall.SysProcAttr{}
	if err := finish(ctx, cmd); err != nil {
		return fmt.Errorf("writing %q to %s: %w", line, path, err)
	}
	return nil
}
