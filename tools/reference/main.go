// Command reference writes the generated pages of docs/reference. It runs in the
// repository's root, once the CRDs have been generated and the programs built beside it.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	log.SetFlags(0)
	for name, write := range map[string]func(*page) error{"api": api, "commands": commands, "metrics": metrics, "values": values} {
		var p page
		p.printf("<!-- Written by make generate. Edit its source, not this page. -->\n")
		if err := write(&p); err != nil {
			log.Fatalf("docs/reference/%s.md: %v", name, err)
		}
		if err := os.WriteFile(filepath.Join("docs", "reference", name+".md"), []byte(p.String()), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// page is Markdown.
type page struct{ strings.Builder }

func (p *page) printf(format string, args ...any) { fmt.Fprintf(p, format, args...) }

func (p *page) table(headings ...string) {
	p.printf("\n")
	p.row(headings...)
	p.printf("|%s\n", strings.Repeat(" --- |", len(headings)))
}

func (p *page) row(cells ...string) {
	for _, cell := range cells {
		p.printf("| %s ", strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`))
	}
	p.printf("|\n")
}

// prose keeps a comment's text from being read as Markdown, but for what it puts in backquotes.
func prose(text string) string {
	parts := strings.Split(text, "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.NewReplacer("<", "&lt;", "*", `\*`).Replace(parts[i])
	}
	return strings.Join(parts, "`")
}

func code(words ...string) string {
	if len(words) == 0 {
		return ""
	}
	return "`" + strings.Join(words, "`, `") + "`"
}
