package rig

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// Daemon is one of gpuberth's programs. If it ends by itself it is started
// again, as a container would be.
type Daemon struct {
	// Log is the file that receives the output of all its runs.
	Log string

	program string

	mu      sync.Mutex
	process *cluster.Process
	wanted  bool
	exits   []error
}

func (d *Daemon) start(args ...string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.wanted {
		return errors.New(d.program + " is already running")
	}
	return d.run(args)
}

func (d *Daemon) run(args []string) error {
	process, err := cluster.Run(d.Log, d.program, args...)
	if err != nil {
		return err
	}
	d.process, d.wanted = process, true
	current := func(then func()) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.wanted && d.process == process {
			then()
		}
	}
	go func() {
		<-process.Done()
		current(func() { d.exits = append(d.exits, process.Ended()) })
		time.Sleep(time.Second)
		current(func() {
			if err := d.run(args); err != nil {
				d.exits = append(d.exits, err)
			}
		})
	}()
	return nil
}

// Kill ends the program with SIGKILL. It stays down.
func (d *Daemon) Kill() { d.end(syscall.SIGKILL) }

// Terminate asks the program to end, as kubelet would, and waits for that. It stays down.
func (d *Daemon) Terminate() { d.end(syscall.SIGTERM) }

func (d *Daemon) end(signal syscall.Signal) {
	d.mu.Lock()
	process := d.process
	d.wanted = false
	d.mu.Unlock()
	if process == nil {
		return
	}
	process.Signal(signal)
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	defer context.AfterFunc(ctx, process.Kill)()
	<-process.Done()
}

// Running reports whether the program was started, and not killed or terminated since.
func (d *Daemon) Running() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wanted
}

// Exits describes each time that the program has ended by itself.
func (d *Daemon) Exits() []error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.exits[:len(d.exits):len(d.exits)]
}

// PID returns the ID of the latest process.
func (d *Daemon) PID() int { return d.latest().PID() }

func (d *Daemon) latest() *cluster.Process {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.process
}
