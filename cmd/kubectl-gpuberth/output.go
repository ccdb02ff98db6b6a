package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuberth/gpuberth/internal/cli/display"
)

// The formats for people.
const (
	table = "table"
	wide  = "wide"
)

// output is a verb's --output.
type output struct {
	command *cobra.Command
	format  string
}

// addOutput offers json, yaml and some formats for people. The first of those is the default, or else yaml.
func addOutput(command *cobra.Command, forPeople ...string) *output {
	o, formats := &output{command: command}, slices.Concat(forPeople, []string{"json", "yaml"})
	choices := strings.Join(formats[:len(formats)-1], ", ") + " or yaml"
	command.Flags().StringVarP(&o.format, "output", "o", append(forPeople, "yaml")[0], "the `format`: "+choices)
	completeFlag(command, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	command.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains(formats, strings.ToLower(o.format)) {
			return fmt.Errorf("--output is %q; it must be %s", o.format, choices)
		}
		o.format = strings.ToLower(o.format)
		return nil
	}
	return o
}

func (o *output) forPrograms() bool {
	return o.format != table && o.format != wide
}

// print writes a report, and then its notes to standard error.
func (o *output) print(report interface{ Draw(*display.Page) }, notes []string) error {
	if o.forPrograms() {
		encode := map[string]func(any) (string, error){"json": display.JSON, "yaml": display.YAML}[o.format]
		text, err := encode(report)
		return errors.Join(err, o.printText(text, notes))
	}
	var page display.Page
	report.Draw(&page)
	return errors.Join(page.Print(o.command.OutOrStdout()), o.printText("", notes))
}

func (o *output) printText(text string, notes []string) error {
	var aside display.Page
	drawNotes(&aside, notes)
	_, err := io.WriteString(o.command.OutOrStdout(), text)
	return errors.Join(err, aside.Print(o.command.ErrOrStderr()))
}

func drawNotes(page *display.Page, notes []string) {
	for _, note := range notes {
		page.Line("note: ", note)
	}
}
