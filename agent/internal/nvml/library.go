// Package nvml asks NVIDIA's management library about the cards on the nvidia driver, and
// follows their faults. It imports nothing from this module.
//
// The library is loaded only in a child process. There a call that hangs can be ended, a
// crash costs nothing, an upgraded driver gets its new library, and an exit closes the cards,
// which cannot be unbound while they are open.
package nvml

import (
	"os"
	"path/filepath"
	"runtime"
)

const libraryName = "libnvidia-ml.so.1"

// A driver container's root comes first: where there is one, the host's own library is left over from another version.
var driverRoots = []string{"run/nvidia/driver", "", "usr/local/glibc", "home/kubernetes/bin/nvidia"}

func libraryDirs() []string {
	triplet := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu", "ppc64le": "powerpc64le-linux-gnu"}[runtime.GOARCH]
	return []string{"usr/lib64", "usr/lib/" + triplet, "lib64", "lib/" + triplet, "usr/lib", "usr/local/lib"}
}

// findLibrary returns the library's path, or "".
func findLibrary(hostRoot string) string {
	for _, driverRoot := range driverRoots {
		for _, dir := range libraryDirs() {
			if path := follow(filepath.Join(hostRoot, driverRoot), filepath.Join("/", dir, libraryName)); path != "" {
				return path
			}
		}
	}
	return ""
}

// follow returns the file that path leads to under root, or "". Debian's links are absolute, and mean that root.
func follow(root, path string) string {
	const maxLinks = 16
	for range maxLinks {
		file := filepath.Join(root, path)
		target, err := os.Readlink(file)
		if err != nil {
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				return file
			}
			return ""
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = target
	}
	return ""
}
