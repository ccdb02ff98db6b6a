package leader

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/binder/internal/state"
	"github.com/gpuberth/gpuberth/model"
)

// gatesInterval is also the time that the API servers get to load a configuration which our own watch has shown.
const gatesInterval = 500 * time.Millisecond

// nameList is the one part of the chart's match conditions that the binder writes.
var nameList = regexp.MustCompile(`name in (\[[^\]]*\])`)

// gates keeps the webhooks' match conditions in step with the classes, and tells
// the model which names they cover. It reads only memory unless they differ.
type gates struct {
	client client.Client
	cache  client.Reader
	state  *state.State
	name   string

	synced       bool
	listed, told []corev1.ResourceName
	failure      string
}

func (g *gates) run(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, gatesInterval, false, func(ctx context.Context) (bool, error) {
		g.sync(ctx)
		return false, nil
	})
}

func (g *gates) sync(ctx context.Context) {
	var want []corev1.ResourceName
	g.state.Read(func(s *model.Snapshot) { want = s.NamesToGate() })
	var config admissionv1.MutatingWebhookConfiguration
	err := g.cache.Get(ctx, client.ObjectKey{Name: g.name}, &config)
	listed, patch := reviseNames(&config, want)
	if len(patch) > 0 {
		err = g.patch(ctx, &config, patch)
	}
	if failure := fmt.Sprint(err); failure != g.failure {
		if g.failure = failure; err != nil {
			log.FromContext(ctx).Error(err, "Cannot keep the webhooks in step with the classes")
		}
	}

	// A name counts once it has been listed for a whole interval, and no longer once it is being taken out.
	listed = slices.DeleteFunc(listed, func(name corev1.ResourceName) bool { return !slices.Contains(want, name) })
	gated := slices.DeleteFunc(slices.Clone(listed), func(name corev1.ResourceName) bool { return g.synced && !slices.Contains(g.listed, name) })
	if !g.synced || !slices.Equal(gated, g.told) {
		g.state.Update(func(s *model.Snapshot) { s.SetGated(gated) })
	}
	g.synced, g.listed, g.told = true, listed, gated
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

// reviseNames returns the names that every webhook lists, and the patch that makes each list the wanted ones.
func reviseNames(config *admissionv1.MutatingWebhookConfiguration, want []corev1.ResourceName) (listed []corev1.ResourceName, patch []operation) {
	// A JSON list of resource names is also a CEL list.
	wanted, _ := json.Marshal(append([]corev1.ResourceName{}, want...)) // Strings always marshal.
	first := true
	for i, webhook := range config.Webhooks {
		for j, condition := range webhook.MatchConditions {
			match := nameList.FindStringSubmatch(condition.Expression)
			if match == nil {
				continue
			}
			var names []corev1.ResourceName
			_ = json.Unmarshal([]byte(match[1]), &names) // A list edited by hand covers nothing, and is replaced.
			if first {
				listed, first = names, false
			}
			listed = slices.DeleteFunc(slices.Clone(listed), func(name corev1.ResourceName) bool { return !slices.Contains(names, name) })
			if match[1] != string(wanted) {
				path := fmt.Sprintf("/webhooks/%d/matchConditions/%d/expression", i, j)
				patch = append(patch,
					operation{"test", path, condition.Expression},
					operation{"replace", path, nameList.ReplaceAllLiteralString(condition.Expression, "name in "+string(wanted))})
			}
		}
	}
	return listed, patch
}

// patch leaves the rest of the configuration to Helm and to the certificate's rotator.
func (g *gates) patch(ctx context.Context, config *admissionv1.MutatingWebhookConfiguration, patch []operation) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	body, err := json.Marshal(patch)
	if err != nil {
		return fmt.Errorf("encoding a patch: %w", err)
	}
	return g.client.Patch(ctx, config, client.RawPatch(types.JSONPatchType, body))
}
