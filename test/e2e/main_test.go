// Package e2e tests a VM's whole path, from its manifest to its launcher's
// addresses, on the rig. It sees the product only through the API server.
package e2e

import (
	"testing"

	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// ns is where the tests' VMs live.
const ns = "e2e"

func TestMain(m *testing.M) {
	rig.Main(m, rig.Options{Binders: 2})
}
