package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

// largeCluster has four devices a node: two that are bound, an order, and that of a VM which is to start.
func largeCluster(nodes int) []string {
	objects := lines{h100}
	for i := range nodes {
		namespace := fmt.Sprintf("tenant-t%d-team%d", i%100, i%7)
		on := fmt.Sprint("phase: Bound, nodeName: n", i)
		objects = append(objects, node(fmt.Sprint("n", i), 8),
			device(fmt.Sprint(namespace, "/held-", i), 2, on), device(fmt.Sprint(namespace, "/kept-", i), 1, on), device(fmt.Sprint(namespace, "/order-", i), 2),
			machine(fmt.Sprint(namespace, "/vm-", i), "Always", guest("", one)))
	}
	for i := range 100 {
		objects = append(objects, object("GPUBudget", fmt.Sprintf("tenant-t%d/default", i), "spec: {total: 1000}"))
	}
	return objects
}

// BenchmarkPlan shows that ten times the cluster takes about ten times as long.
func BenchmarkPlan(b *testing.B) {
	for _, nodes := range []int{500, 5000} {
		dump := dumpOf(largeCluster(nodes))
		for _, form := range [][2]string{{"json", string(dump)}, {"yaml", string(must(yaml.JSONToYAML(dump)))}} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, form[0]), func(b *testing.B) {
				for b.Loop() {
					got := execute(form[1], "-f", "-", "-o", "json", "--tenant-prefix", "tenant-")
					require.Zero(b, got.code, got.stderr)
					require.Contains(b, got.stdout, fmt.Sprintf(`"free": %d,`, 2*nodes))
				}
			})
		}
	}
}
