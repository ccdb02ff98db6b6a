package cluster

import (
	"context"
	"fmt"
	"slices"
)

// RestartEtcd kills etcd, and returns when the API server is ready again.
func (c *Cluster) RestartEtcd(ctx context.Context) error {
	return c.restart(ctx, "etcd")
}

// RestartAPIServer kills the API server, and returns when it is ready again. The flags follow those that it had.
func (c *Cluster) RestartAPIServer(ctx context.Context, flags ...string) error {
	return c.restart(ctx, "kube-apiserver", flags...)
}

func (c *Cluster) restart(ctx context.Context, name string, flags ...string) error {
	// It leaves the list first, so that no Await takes its end for a failure.
	c.mu.Lock()
	process := c.processes[name]
	delete(c.processes, name)
	c.mu.Unlock()
	if process == nil {
		return fmt.Errorf("%s is not running", name)
	}
	process.Kill()
	if err := c.run(ctx, name, slices.Concat(process.cmd.Args[1:], flags)...); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}
