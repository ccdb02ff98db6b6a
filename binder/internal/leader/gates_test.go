package leader

import (
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

func configWith(expressions ...string) *admissionv1.MutatingWebhookConfiguration {
	config := &admissionv1.MutatingWebhookConfiguration{}
	for _, expression := range expressions {
		config.Webhooks = append(config.Webhooks, admissionv1.MutatingWebhook{MatchConditions: []admissionv1.MatchCondition{{Expression: expression}}})
	}
	return config
}

func TestOnlyNamesInEveryWebhookAreGated(t *testing.T) {
	want := []corev1.ResourceName{"a.com/x", "b.com/y"}
	listed, patch := reviseNames(configWith(`f(name in ["a.com/x","b.com/y"])`, `g(name in ["a.com/x"]) || h`), want)
	assert.Equal(t, want[:1], listed)
	assert.Equal(t, []operation{
		{"test", "/webhooks/1/matchConditions/0/expression", `g(name in ["a.com/x"]) || h`},
		{"replace", "/webhooks/1/matchConditions/0/expression", `g(name in ["a.com/x","b.com/y"]) || h`},
	}, patch)
}

func TestAnEmptyListIsLeftAlone(t *testing.T) {
	listed, patch := reviseNames(configWith("f(name in [])"), nil)
	assert.Empty(t, listed)
	assert.Empty(t, patch)
}

func TestNothingIsGatedWithoutTheConfiguration(t *testing.T) {
	listed, patch := reviseNames(configWith(), []corev1.ResourceName{"a.com/x"})
	assert.Empty(t, listed)
	assert.Empty(t, patch)
}
