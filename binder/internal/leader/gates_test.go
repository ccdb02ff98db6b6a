package leader

import (
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

func chart() []admissionv1.MutatingWebhook {
	return []admissionv1.MutatingWebhook{
		{Name: "vmis", MatchConditions: []admissionv1.MatchCondition{{Name: "c", Expression: "f(name in [])"}}},
		{Name: "pods", MatchConditions: []admissionv1.MatchCondition{{Name: "c", Expression: "g(name in []) || h"}}},
	}
}

var names = []corev1.ResourceName{"a.com/x", "b.com/y"}

func TestTheChartsWebhooksAreCopiedAndLeftAlone(t *testing.T) {
	webhooks := withNames(withNames(chart(), names[:1]), names)
	assert.Len(t, webhooks, 4)
	assert.Equal(t, chart(), webhooks[:2])
	assert.Equal(t, admissionv1.MutatingWebhook{Name: "other-names.pods", MatchConditions: []admissionv1.MatchCondition{
		{Name: "uses-a-class-name", Expression: `g(name in ["a.com/x","b.com/y"]) || h`},
		{Name: "not-sent-already", Expression: "!(g(name in []) || h)"},
	}}, webhooks[3])
	assert.Equal(t, chart(), withNames(webhooks, nil))
}

func TestANameIsGatedOnlyIfEveryWebhookCoversIt(t *testing.T) {
	assert.Equal(t, names[:1], covered(withNames(chart(), names[:1]), names))
	assert.Empty(t, covered(withNames(chart(), names)[:3], names))
	assert.Empty(t, covered(withNames(chart(), names), []corev1.ResourceName{"a.com/"}))
	assert.Empty(t, covered(nil, names))
	assert.Equal(t, names, covered(withNames(append(chart(), admissionv1.MutatingWebhook{Name: "finalizer"}), names), names))
}
