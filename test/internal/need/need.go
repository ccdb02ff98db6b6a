// Package need says what a suite lacks on this machine. It imports nothing from this module.
package need

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// Check ends the test binary unless it runs as root, where that is asked for,
// and finds all the programs. That counts as a skip, but in CI, where a suite
// that never runs would go unnoticed, as a failure. It is for TestMain.
func Check(suite string, root bool, programs ...string) {
	var missing []string
	if root && os.Geteuid() != 0 {
		missing = append(missing, "root")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, program)
		}
	}
	if len(missing) == 0 {
		return
	}
	verdict, status := "SKIPPED", 0
	if os.Getenv("CI") == "true" {
		verdict, status = "FAILED", 1
	}
	fmt.Printf("\n*** %s: none of the %s tests ran. They need %s; see docs/lab.md.\n\n", verdict, suite, strings.Join(missing, ", "))
	os.Exit(status)
}
