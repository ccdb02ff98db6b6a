package nvml

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// childVariable holds the library's path in a child. It is set nowhere else.
const childVariable = "GPUBERTH_NVML_PROBE"

// ProcessName is the child's in /proc.
const ProcessName = "gpuberth-nvml"

// messagesFD carries the child's messages. Its standard output is the library's to write on.
const messagesFD = 3

// message is one line from the child. An empty one shows that it is alive.
type message struct {
	Address string `json:"address,omitempty"`
	Card    *Card  `json:"card,omitempty"`
	Fault   string `json:"fault,omitempty"`
	// Watching is the number of cards whose faults are followed from now on.
	Watching int `json:"watching,omitempty"`
	// Trouble is a failure that another probe may not have.
	Trouble string `json:"trouble,omitempty"`
}

// init turns the process into a probe. Doing so here lets any program that links this
// package be its own child, with no help from its main.
func init() {
	if library := os.Getenv(childVariable); library != "" {
		encoder := json.NewEncoder(os.NewFile(messagesFD, "messages"))
		if err := runChild(library, func(m message) error { return encoder.Encode(m) }); err != nil {
			_ = encoder.Encode(message{Trouble: err.Error()})
		}
		os.Exit(0)
	}
}

func runChild(library string, send func(message) error) error {
	_ = os.WriteFile("/proc/self/comm", []byte(ProcessName), 0) // At worst a layout waits for this process, and says so.
	var request Request
	if err := json.NewDecoder(os.Stdin).Decode(&request); err != nil {
		return fmt.Errorf("reading the request: %w", err)
	}
	go func() {
		// The input ends when the parent does, however that came about.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	// go-nvml would neither say why loading failed nor look a symbol up before it had called nvmlInit.
	loaded := dl.New(library, dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if err := loaded.Open(); err != nil {
		return err
	}
	has := func(symbol string) bool { return loaded.Lookup(symbol) == nil }
	return probe{lib: nvml.New(nvml.WithLibraryPath(library)), has: has, send: send}.run(request)
}

// child is a running probe.
type child struct {
	process  *os.Process
	messages *os.File
	// exited is closed once the process has gone. One that is stuck in the driver outlives SIGKILL.
	exited  chan struct{}
	exitErr error
}

func startChild(library string, request Request) (*child, error) {
	messages, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = childEnd.Close() }()
	// This link works even after an upgrade has replaced the program's file.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"gpuberth-agent (NVML)"}, Stderr: os.Stderr}
	cmd.Env = append(os.Environ(), childVariable+"="+library)
	cmd.ExtraFiles = []*os.File{childEnd}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the probe: %w", err), messages.Close())
	}
	c := &child{process: cmd.Process, messages: messages, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		// If the child has died already, Wait says so.
		_ = json.NewEncoder(input).Encode(request)
		c.exitErr = cmd.Wait()
	}()
	return c, nil
}

// follow hands over each message until the child exits, ctx ends, or it is silent for longer than limit.
// Then it ends the child.
func (c *child) follow(ctx context.Context, limit time.Duration, handle func(message)) error {
	defer func() {
		_ = c.process.Kill()
		_ = c.messages.Close()
	}()
	defer context.AfterFunc(ctx, func() { _ = c.messages.Close() })()
	decoder := json.NewDecoder(c.messages)
	for {
		var m message
		_ = c.messages.SetReadDeadline(time.Now().Add(limit))
		switch err := decoder.Decode(&m); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("a call has not returned in %v", limit)
		case errors.Is(err, io.EOF):
			return c.wait(ctx)
		case err != nil:
			return fmt.Errorf("reading from the probe: %w", err)
		}
		handle(m)
	}
}

func (c *child) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.exited:
		if c.exitErr != nil {
			return fmt.Errorf("the probe crashed: %w", c.exitErr)
		}
		return nil
	}
}
