package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type metric struct {
	name, kind, help string
	labels           []string
}

var metricName = regexp.MustCompile(`^gpuberth_[a-z0-9_]+$`)

// metrics reads the source, since a running program shows only the metrics that have a value.
// test/docs compares the page with what the programs serve.
func metrics(p *page) error {
	p.printf("# Metrics\n\n[Monitoring](../monitoring.md) says how to scrape and use them. The binder also serves Go's and controller-runtime's usual metrics.\n")
	for _, program := range []string{"binder", "agent"} {
		var found []metric
		if err := filepath.WalkDir(program, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			if err == nil {
				found = append(found, declared(file)...)
			}
			return err
		}); err != nil {
			return err
		}
		slices.SortFunc(found, func(a, b metric) int { return cmp.Compare(a.name, b.name) })
		p.printf("\n## The %s\n", program)
		p.table("Metric", "Type", "Labels", "Meaning")
		for _, m := range found {
			if m.help == "" {
				return fmt.Errorf("%s has no help: give it as a literal, in the expression that has the name", m.name)
			}
			p.row(code(m.name), m.kind, code(m.labels...), prose(m.help))
		}
	}
	return nil
}

// declared finds each smallest call, or else literal, that holds a metric's name. Of the other
// strings in it, the one with spaces is the help, and the rest are the labels.
func declared(file *ast.File) (found []metric) {
	ast.PreorderStack(file, nil, func(node ast.Node, stack []ast.Node) bool {
		name := text(node)
		if !metricName.MatchString(name) {
			return true
		}
		m := metric{name: name, kind: "gauge"}
		if strings.HasSuffix(name, "_total") {
			m.kind = "counter"
		}
		for part := range ast.Preorder(declaration(stack)) {
			if identifier, ok := part.(*ast.Ident); ok && strings.Contains(identifier.Name, "Histogram") {
				m.kind = "histogram"
			} else if s := text(part); strings.Contains(s, " ") {
				m.help += s
			} else if s != "" && s != name {
				m.labels = append(m.labels, s)
			}
		}
		found = append(found, m)
		return true
	})
	return found
}

func declaration(stack []ast.Node) ast.Node {
	for i, node := range slices.Backward(stack) {
		switch node.(type) {
		case *ast.CallExpr:
			return node
		case *ast.CompositeLit, *ast.KeyValueExpr:
		default:
			return stack[min(i+1, len(stack)-1)]
		}
	}
	return stack[0]
}

// text returns the value of a string literal, and "" for any other node.
func text(node ast.Node) string {
	if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
		value, _ := strconv.Unquote(literal.Value)
		return value
	}
	return ""
}
