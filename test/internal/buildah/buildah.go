// Package buildah builds images with no registry and no daemon, on bases made
// of this machine's own files. It may import debian.
package buildah

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuberth/gpuberth/test/internal/debian"
)

// Store is a directory of images, apart from the machine's own.
type Store string

// Run runs buildah on the store and returns its standard output.
func (s Store) Run(args ...string) (string, error) {
	// vfs works on any file system and mounts nothing.
	cmd := exec.Command("buildah", append([]string{
		"--root", filepath.Join(string(s), "root"), "--runroot", filepath.Join(string(s), "run"), "--storage-driver", "vfs",
	}, args...)...)
	// chroot needs no runtime, cgroup or network.
	cmd.Env = append(os.Environ(), "BUILDAH_ISOLATION=chroot")
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("buildah %s: %w\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// Base describes an image made of this machine's files, each at its own path.
type Base struct {
	Name string
	// Packages are installed Debian packages. What they depend on comes too.
	Packages []string
	// Trees are whole directories.
	Trees []string
	// Config is flags for `buildah config`.
	Config []string
	// Setup, if set, is run in the image once.
	Setup []string
}

// Base returns the name of the image, which it makes unless the store has it for the same files.
func (s Store) Base(base Base) (string, error) {
	files, err := base.files()
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	fmt.Fprintln(digest, base.Config, base.Setup)
	for _, file := range files {
		if info, err := os.Lstat(file); err == nil && !info.IsDir() {
			fmt.Fprintln(digest, file, info.Size(), info.ModTime().Unix())
		}
	}
	name := fmt.Sprintf("localhost/%s:%x", base.Name, digest.Sum(nil)[:8])
	if _, err := s.Run("inspect", "--type", "image", name); err == nil {
		return name, nil
	}
	return name, s.pack(name, files, base)
}

func (b Base) files() ([]string, error) {
	files, err := debian.Files(b.Packages...)
	if err != nil {
		return nil, err
	}
	for _, tree := range b.Trees {
		err := filepath.WalkDir(tree, func(path string, _ fs.DirEntry, err error) error {
			files = append(files, path)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return append(files, "/tmp"), nil
}

func (s Store) pack(name string, files []string, base Base) error {
	container, err := s.Run("from", "scratch")
	if err != nil {
		return err
	}
	archive := filepath.Join(string(s), container+".tar")
	defer os.Remove(archive)
	tar := exec.Command("tar", "--create", "--file", archive, "--no-recursion", "--verbatim-files-from", "--files-from", "-")
	tar.Stdin = strings.NewReader(strings.Join(files, "\n"))
	if out, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("packing %s: %w\n%s", name, err, out)
	}
	steps := [][]string{{"add", container, archive, "/"}, slices.Concat([]string{"config"}, base.Config, []string{container})}
	if base.Setup != nil {
		steps = append(steps, append([]string{"run", container, "--"}, base.Setup...))
	}
	for _, step := range append(steps, []string{"commit", "--rm", container, name}) {
		if _, err := s.Run(step...); err != nil {
			return err
		}
	}
	return nil
}

// Runtime is the least that the Dockerfile's RUNTIME_IMAGE may be: glibc, and no shell.
var Runtime = Base{Name: "runtime", Packages: []string{"libc6"}}

// Build builds the Dockerfile in dir as the image name.
func (s Store) Build(dir, name string, flags ...string) error {
	args := append([]string{"build", "--pull-never", "--tag", name}, flags...)
	_, err := s.Run(append(args, dir)...)
	return err
}
