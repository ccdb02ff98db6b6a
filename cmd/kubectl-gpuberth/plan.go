package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpuberth/gpuberth/internal/plan"
	"github.com/gpuberth/gpuberth/model"
)

const planExamples = `  # What would the binder do now?
  kubectl gpuberth plan --tenant-prefix tenant-

  # Where would the VMs of gpu-1 go?
  kubectl gpuberth plan --drain gpu-1

  # Would a new order fit into a dump of the cluster, ten minutes from now?
  kubectl gpuberth plan -f dump.yaml -f order.yaml --at +10m -o json`

type planFlags struct {
	plan.Options
	cluster    *connection
	files      []string
	at, output string
	everywhere bool
}

func newPlanCommand(cluster *connection) *cobra.Command {
	f := &planFlags{Options: plan.Options{Options: model.DefaultOptions()}, cluster: cluster}
	command := &cobra.Command{
		Use:     "plan [-f FILE]... [--at TIME] [--drain NODE]",
		Short:   "Show what the binder would do, on manifests or the live cluster; it changes nothing",
		Example: planExamples,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("plan takes no arguments, and got %q; put -f before each file", args[0])
			}
			return nil
		},
		RunE: f.run,
	}
	flags := command.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "a YAML or JSON `file`, a directory of them, or - for standard input; repeatable; without it the live cluster is read")
	flags.StringVar(&f.at, "at", "", "the `time` at which the plan is made: RFC 3339, or a duration from now such as +10m (default now)")
	flags.StringArrayVar(&f.Drain, "drain", nil, "cordon this `node` and restart its VMs; repeatable")
	flags.StringVarP(&f.output, "output", "o", "table", "the `format`: table, json or yaml")
	flags.BoolVarP(&f.everywhere, "all-namespaces", "A", false, "show every namespace, as is the default")
	flags.StringVar(&f.TenantPrefix, "tenant-prefix", "", "the binder's: namespaces with this `prefix` nest by dashes")
	flags.DurationVar(&f.LossGrace, "loss-grace", f.LossGrace, "the binder's: how long a node may be NotReady, or short of units, before idle devices leave it")
	flags.DurationVar(&f.StartGrace, "start-grace", f.StartGrace, "the binder's: how long a starting VM waits for such a node")
	flags.DurationVar(&f.ScheduleGrace, "schedule-grace", f.ScheduleGrace, "the binder's: how long kube-scheduler may refuse a pinned pod")
	return command
}

func (f *planFlags) run(command *cobra.Command, _ []string) (err error) {
	write, ok := formats[strings.ToLower(f.output)]
	if !ok {
		return fmt.Errorf("--output is %q; it must be table, json or yaml", f.output)
	}
	if min(f.LossGrace, f.StartGrace, f.ScheduleGrace) < 0 {
		return errors.New("--loss-grace, --start-grace and --schedule-grace must not be negative")
	}
	f.Now = time.Now().Truncate(time.Second)
	if f.At, err = parseTime(f.at, f.Now); err != nil {
		return err
	}
	input, err := f.read(command)
	if err != nil {
		return err
	}
	outcome, err := plan.Run(input, f.Options)
	if err != nil {
		return err
	}
	if namespace := f.cluster.overrides.Context.Namespace; namespace != "" && len(f.files) == 0 && !f.everywhere {
		narrow(outcome, namespace)
	}
	for _, note := range outcome.Notes {
		command.PrintErrln("note:", printable(note))
	}
	return write(command.OutOrStdout(), command.ErrOrStderr(), outcome)
}

func (f *planFlags) read(command *cobra.Command) (*plan.Input, error) {
	if len(f.files) > 0 {
		return plan.ReadFiles(command.Context(), f.files, command.InOrStdin(), cmp.Or(f.cluster.overrides.Context.Namespace, metav1.NamespaceDefault))
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.cluster.rules, &f.cluster.overrides).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the cluster (give --kubeconfig, or -f to plan from files): %w", err)
	}
	return plan.ReadCluster(command.Context(), config)
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if ahead, err := time.ParseDuration(cmp.Or(text, "0s")); err == nil {
		return now.Add(ahead), nil
	}
	// RFC 3339 allows lower case, and a space for the T.
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.ToUpper(text), " ", "T", 1))
	if err != nil {
		return at, fmt.Errorf("--at is %q; it must be a time with its zone, such as 2027-01-31T22:00:00Z, or a duration from now, such as +10m", text)
	}
	return at, nil
}

// narrow keeps one namespace's part of an outcome.
func narrow(o *plan.Outcome, namespace string) {
	elsewhere := func(d plan.Device) bool { return d.Namespace != namespace }
	o.Devices, o.Deleted = slices.DeleteFunc(o.Devices, elsewhere), slices.DeleteFunc(o.Deleted, elsewhere)
	o.Starts = slices.DeleteFunc(o.Starts, func(s plan.Start) bool { return s.Namespace != namespace })
	o.Evictions = slices.DeleteFunc(o.Evictions, func(e plan.Eviction) bool { return e.Namespace != namespace })
}
