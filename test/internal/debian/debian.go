// Package debian lists the files of installed Debian packages, from which the
// tests make images and the guest's root without a registry. It imports nothing
// from this module.
package debian

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Files returns the paths of the packages and of all they depend on, without
// /usr/share. Each has its parents before it, and none leads through a symbolic link.
func Files(packages ...string) ([]string, error) {
	all, err := closure(packages)
	if err != nil {
		return nil, err
	}
	listed, err := query(append([]string{"--listfiles"}, all...)...)
	if err != nil {
		return nil, err
	}
	files := map[string]bool{}
	for line := range strings.Lines(listed) {
		path := strings.TrimSuffix(line, "\n")
		if !filepath.IsAbs(path) || strings.HasPrefix(path, "/usr/share/") {
			continue
		}
		// dpkg still lists /lib/x for what is now /usr/lib/x, and files that it was told to leave out.
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			continue
		}
		path = filepath.Join(dir, filepath.Base(path))
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		for ; path != "/"; path = filepath.Dir(path) {
			files[path] = true
		}
	}
	return slices.Sorted(maps.Keys(files)), nil
}

// closure adds what the packages depend on, taking every installed alternative.
func closure(packages []string) ([]string, error) {
	table, err := query("--show", "--showformat", "${db:Status-Status} ${Package} ${Pre-Depends},${Depends}\n")
	if err != nil {
		return nil, err
	}
	depends := map[string]string{}
	for line := range strings.Lines(table) {
		if row, ok := strings.CutPrefix(line, "installed "); ok {
			name, list, _ := strings.Cut(row, " ")
			depends[name] = list
		}
	}
	for _, name := range packages {
		if depends[name] == "" {
			return nil, fmt.Errorf("the package %s is not installed: apt-get install %[1]s", name)
		}
	}
	all := slices.Clone(packages)
	for i := 0; i < len(all); i++ {
		for clause := range strings.FieldsFuncSeq(depends[all[i]], func(r rune) bool { return r == ',' || r == '|' }) {
			name, _, _ := strings.Cut(strings.TrimSpace(clause), " ")
			name, _, _ = strings.Cut(name, ":")
			if depends[name] != "" && !slices.Contains(all, name) {
				all = append(all, name)
			}
		}
	}
	return all, nil
}

func query(args ...string) (string, error) {
	cmd := exec.Command("dpkg-query", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("dpkg-query %s: %w", args[0], err)
	}
	return string(out), nil
}
