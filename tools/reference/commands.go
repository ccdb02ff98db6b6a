package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// A list of commands has a heading that ends in "Commands:" or, in a group, one of its own.
	listed    = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	inherited = regexp.MustCompile(`(?m)^(Global Flags:\n(.+\n)+|Use ".*more information about a command\.\n)`)
)

func commands(p *page) error {
	p.printf("# Commands and flags\n\nThis is each program's `--help`. A subcommand also takes the global flags of its program.\n")
	for _, program := range []string{"kubectl-gpuberth", "gpuberth-agent", "gpuberth-binder"} {
		if err := command(p, program); err != nil {
			return err
		}
	}
	return nil
}

func command(p *page, words ...string) error {
	cmd := exec.Command(filepath.Join(filepath.Dir(os.Args[0]), words[0]), slices.Concat(words[1:], []string{"--help"})...)
	// Some defaults are made from the environment.
	cmd.Env = []string{"HOME=~"}
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", cmd, err)
	}
	help := strings.TrimSpace(inherited.ReplaceAllString(string(output), ""))
	title := strings.Replace(strings.Join(words, " "), "kubectl-", "kubectl ", 1)
	p.printf("\n#%s %s\n\n```text\n%s\n```\n", strings.Repeat("#", len(words)), title, help)

	_, usage, _ := strings.Cut(help, "Usage:\n")
	for _, match := range listed.FindAllStringSubmatch(usage, -1) {
		if name := match[1]; name != "help" && name != "completion" && name != "kubectl" && name != words[0] {
			if err := command(p, append(slices.Clone(words), name)...); err != nil {
				return err
			}
		}
	}
	return nil
}
