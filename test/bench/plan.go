package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

func measurePlan(ctx context.Context, r *report, dir string, large *cloud) {
	program := filepath.Join(must(cluster.Build(ctx, "kubectl-gpuberth")), "kubectl-gpuberth")
	run := func(c *cloud) (took, memory amount) {
		// A dump of the cluster, and an order for every tenth node.
		objects := store.List[model.Object](c.store)
		for range c.nodes / 10 {
			objects = append(objects, c.order(c.draw()))
		}
		items := make([]json.RawMessage, len(objects))
		for i, obj := range objects {
			items[i] = encode(obj)
		}
		file := filepath.Join(dir, fmt.Sprint("dump-", c.nodes, ".json"))
		check(os.WriteFile(file, must(json.Marshal(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})), 0o600))

		var output bytes.Buffer
		cmd := exec.CommandContext(ctx, program, "plan", "-f", file, "-o", "json")
		cmd.Stdout, cmd.Stderr = &output, os.Stderr
		began := time.Now()
		check(cmd.Start())
		done := make(chan error)
		go func() { done <- cmd.Wait() }()
		// The rusage of a child starts from its parent's peak.
		for {
			select {
			case err := <-done:
				check(err)
				expect(bytes.Contains(output.Bytes(), []byte(`"Bound"`)) && !bytes.Contains(output.Bytes(), []byte(`"Pending"`)), "not every order binds in the plan")
				return amount{time.Since(began).Seconds(), "s"}, memory
			case <-time.After(20 * time.Millisecond):
				if peak := peakRSS(cmd.Process.Pid); peak.value > 0 {
					memory = peak
				}
			}
		}
	}
	smallTime, smallMemory := run(newCloud(large.nodes / 10))
	largeTime, largeMemory := run(large)
	r.atMost("plan -f, against a tenth of the cluster: time", largeTime, smallTime, 12)
	r.atMost("plan -f, against a tenth of the cluster: memory", largeMemory, smallMemory, 12)
}
