// Command kubectl-gpuberth is gpuberth's kubectl plugin.
package main

import (
	"fmt"
	"io"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	log.SetLogger(logr.Discard())
	os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:               "kubectl-gpuberth",
		Short:             "Ask what gpuberth would do",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpuberth"},
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		SilenceUsage:      true,
		SilenceErrors:     true,
	}
	cluster := &connection{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags, names := root.PersistentFlags(), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.Description = "with -f, the namespace of objects that name none; otherwise, the only one to show"
	flags.StringVar(&cluster.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file to use")
	clientcmd.BindOverrideFlags(&cluster.overrides, flags, names)

	root.AddCommand(newPlanCommand(cluster))
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.Execute(); err != nil {
		fmt.Fprintln(stderr, "error:", printableLines(err.Error()))
		return 1
	}
	return 0
}

// connection holds kubectl's usual flags.
type connection struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}
