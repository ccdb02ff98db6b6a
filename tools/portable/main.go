// Command portable type-checks packages, and all that they import, for other platforms and without cgo.
// That finds what would stop a build there, short of linking, in a fraction of the time that compiling takes.
//
// Usage: portable DIRECTORY PATTERN OS/ARCH...
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: portable DIRECTORY PATTERN OS/ARCH...")
	}
	dir, pattern := os.Args[1], os.Args[2]
	for _, platform := range os.Args[3:] {
		system, architecture, _ := strings.Cut(platform, "/")
		// With the syntax of the dependencies asked for, none of them is compiled.
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax,
			Dir:  dir,
			Env:  append(os.Environ(), "GOOS="+system, "GOARCH="+architecture, "CGO_ENABLED=0"),
		}, pattern)
		if err != nil {
			log.Fatalf("%s: %v", platform, err)
		}
		if len(loaded) == 0 || packages.PrintErrors(loaded) > 0 {
			log.Fatalf("%s does not build for %s", pattern, platform)
		}
		fmt.Println(pattern, "type-checks for", platform)
	}
}
