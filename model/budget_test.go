package model_test

import (
	"flag"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
	"github.com/gpuberth/gpuberth/naming"
)

func seeded(t *testing.T, property func(*rapid.T)) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

// tenants builds a world from two lists, each separated by semicolons, in which acme stands for tenant-acme.
//
//	budgets: "acme total=4 h100=2 memory=160Gi", "acme nogrant", "acme raw=4", "acme cpu=4"
//	use:     "acme 2 h100", "acme 2 h100 Lost", "acme 1 pod"
func tenants(t require.TestingT, budgets, use string) *world {
	w := newWorld(t)
	w.class("h100-alt", func(c *v1alpha1.GPUClassSpec) {
		c.ResourceName, c.NodeSelector = rawName, map[string]string{"gpu": "h100-alt"}
	})
	for i, line := range strings.FieldsFunc(budgets, func(r rune) bool { return r == ';' }) {
		words := strings.Fields(line)
		namespace, spec, isBudget := "tenant-"+words[0], v1alpha1.GPUBudgetSpec{Grants: []string{"l40s"}, Classes: map[string]int32{}}, true
		for _, word := range words[1:] {
			key, value, _ := strings.Cut(word, "=")
			n, _ := strconv.Atoi(value)
			switch key {
			case "raw":
				w.quota(namespace, "requests."+rawName, n)
				isBudget = false
			case "cpu":
				w.quota(namespace, "requests.cpu", n)
				isBudget = false
			case "nogrant":
				spec.Grants = nil
			case "grantall":
				spec.Grants = []string{"*"}
			case "total":
				spec.Total = ptr.To(int32(n))
			case "memory":
				spec.Memory = ptr.To(resource.MustParse(value))
			default:
				spec.Classes[key] = int32(n)
			}
		}
		if isBudget {
			w.budget(namespace, fmt.Sprint("b", i), spec)
		}
	}
	for i, line := range strings.FieldsFunc(use, func(r rune) bool { return r == ';' }) {
		words := append(strings.Fields(line), "Bound")
		count, _ := strconv.Atoi(words[1])
		if words[2] == "pod" {
			w.runningPod("tenant-"+words[0], fmt.Sprint("p", i), "n1", count)
		} else {
			w.device("tenant-"+words[0], fmt.Sprint("d", i), words[2], count, in(v1alpha1.Phase(words[3]), "n1"))
		}
	}
	return w
}

func TestOrders(t *testing.T) {
	for _, c := range []struct{ budgets, use, order, want string }{
		{"", "", "acme-dev 8 h100", "ok"},
		{"acme h100=2", "", "acme 2 h100", "ok"},
		{"acme h100=2", "acme 1 h100", "acme 2 h100", "OverBudget tenant-acme"},
		{"acme total=4", "acme-a 2 h100 Attached; acme-b-c 1 l40s Lost", "acme-d 2 h100", "OverBudget tenant-acme"},
		{"acme total=4", "acme-a 3 h100 Pending", "acme-d 4 h100", "ok"},
		{"acme total=4", "other 4 h100; acmex 4 h100", "acme 4 h100", "ok"},
		{"acme h100=1; acme-dev h100=10", "", "acme-dev 2 h100", "OverBudget tenant-acme"},
		{"acme h100=10; acme-dev h100=1", "", "acme-dev 2 h100", "OverBudget tenant-acme-dev"},
		{"acme h100=4; acme-a h100=4; acme-b h100=4", "acme-b 2 h100", "acme-a 2 h100", "ok"},
		{"acme l40s=1", "acme 1 l40s", "acme 3 h100", "ok"},
		{"acme total=1; acme-dev cpu=4", "acme 1 h100", "acme-dev 1 h100", "OverBudget tenant-acme"},
		{"root total=0", "", "acme 1 h100", "OverBudget tenant-root"},
		{"acme raw=4", "", "acme-dev 1 h100", "RawQuota tenant-acme"},
		{"acme raw=4; acme", "", "acme 1 l40s", "ok"},
		{"acme raw=3; acme total=10", "acme-a 1 h100-alt; acme-b 1 pod", "acme 2 h100", "OverBudget tenant-acme"},
		{"acme raw=3; acme h100=3", "acme 1 pod", "acme 2 h100", "ok"},
		{"acme raw=3; acme-dev total=3", "", "acme-dev 1 h100", "RawQuota tenant-acme"},
		{"", "", "acme 1 l40s", "NotEntitled tenant-acme"},
		{"acme nogrant", "", "acme 1 l40s", "NotEntitled tenant-acme"},
		{"acme", "", "acme 1 l40s", "ok"},
		{"acme total=9 nogrant; acme-dev", "", "acme-dev 1 l40s", "NotEntitled tenant-acme"},
		{"acme total=1", "acme 1 h100", "acme 1 l40s", "OverBudget tenant-acme"},
		{"", "", "acme 1 a100", "ClassNotFound"},
		{"acme total=1; acme total=5", "", "acme 2 h100", "OverBudget tenant-acme"},
		{"acme memory=160Gi", "acme 1 h100", "acme 2 h100", "OverBudget tenant-acme"},
		{"acme memory=160Gi", "acme 1 h100", "acme 1 h100", "ok"},

		{"acme memory=1Ti", "", "acme 1 l40s", "OverBudget tenant-acme"},
		{"root grantall", "", "acme-dev 1 l40s", "ok"},
		{"acme nogrant; acme", "", "acme 1 l40s", "ok"},
		{"acme raw=4; acme l40s=1", "", "acme 1 h100", "RawQuota tenant-acme"},
		{"", "", "acme 0 h100", "InvalidRequest"},
		{"", "", "acme -1 h100", "InvalidRequest"},
		{"acme total=4", "acme 1 h100", "acme 9223372036854775807 h100", "InvalidRequest"},
	} {
		t.Run(c.budgets+"|"+c.use+"|"+c.order, func(t *testing.T) {
			order := strings.Fields(c.order)
			count, err := strconv.ParseInt(order[1], 10, 64)
			require.NoError(t, err)
			got := "ok"
			if r := tenants(t, c.budgets, c.use).CheckOrder("tenant-"+order[0], order[2], count); r != nil {
				got = strings.TrimSpace(string(r.Reason) + " " + r.Namespace)
			}
			assert.Equal(t, c.want, got)
		})
	}
}

func TestRemainingBudget(t *testing.T) {
	for _, c := range []struct{ budgets, use, asked, want string }{
		{"", "", "acme h100", "no limit"},
		{"acme total=4; acme-dev h100=3", "acme-other 2 l40s", "acme-dev h100", "2"},
		{"acme total=1", "acme 2 h100 Lost", "acme h100", "0"},
		{"", "", "acme l40s", "0"},
		{"acme", "", "acme l40s", "no limit"},
		{"", "", "acme a100", "0"},
		{"acme raw=4", "", "acme h100", "0"},
		{"acme raw=4; acme total=10", "acme-x 3 pod", "acme h100", "1"},
		{"acme total=5; acme raw=4; acme-dev h100=3", "acme 1 l40s; acme-dev 1 h100; acme-x 1 pod", "acme-dev h100", "2"},
		{"acme memory=239Gi", "", "acme h100", "2"},
	} {
		t.Run(c.budgets+"|"+c.use+"|"+c.asked, func(t *testing.T) {
			namespace, class, _ := strings.Cut(c.asked, " ")
			got := "no limit"
			if remaining, limited := tenants(t, c.budgets, c.use).RemainingBudget("tenant-"+namespace, class); limited {
				got = strconv.FormatInt(remaining, 10)
			}
			assert.Equal(t, c.want, got)
		})
	}
}

func TestExactlyTheRemainderPassesAndOneMoreDoesNot(t *testing.T) {
	namespaces := rapid.SampledFrom([]string{"root", "acme", "acme-a", "acme-a-x", "acme-b", "acmex"})
	classes := []string{"h100", "h100-alt", "l40s"}
	budget := rapid.Custom(func(t *rapid.T) string {
		key := rapid.SampledFrom([]string{"total=%d", "h100=%d", "l40s=%d", "raw=%d", "memory=%d0Gi", "total=%d nogrant"}).Draw(t, "key")
		return namespaces.Draw(t, "namespace") + " " + fmt.Sprintf(key, rapid.IntRange(0, 40).Draw(t, "limit"))
	})
	use := rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprint(namespaces.Draw(t, "namespace"), " ", rapid.IntRange(1, 4).Draw(t, "count"), " ",
			rapid.SampledFrom(append(classes, "pod")).Draw(t, "class"), " ", rapid.SampledFrom([]string{"Pending", "Bound", "Lost"}).Draw(t, "phase"))
	})
	seeded(t, func(t *rapid.T) {
		w := tenants(t, strings.Join(rapid.SliceOfN(budget, 0, 5).Draw(t, "budgets"), ";"), strings.Join(rapid.SliceOfN(use, 0, 6).Draw(t, "use"), ";"))
		namespace := "tenant-" + namespaces.Draw(t, "asker")
		for _, class := range classes {
			remaining, limited := w.RemainingBudget(namespace, class)
			if !limited {
				require.Nil(t, w.CheckOrder(namespace, class, 1024))
				continue
			}
			require.NotNil(t, w.CheckOrder(namespace, class, remaining+1))
			if remaining > 0 {
				require.Nil(t, w.CheckOrder(namespace, class, remaining))
				w.device(namespace, "rest-"+class, class, int(remaining), in(v1alpha1.PhaseBound, "n1"))
				require.NotNil(t, w.CheckOrder(namespace, class, 1))
			}
		}
	})
}

func TestARefusalHasTheNumbers(t *testing.T) {
	assert.Equal(t, &model.Refusal{
		Reason: model.OverBudget, Class: "h100", Count: 2, Namespace: acme, Key: "memory", Limit: 160 << 30, Used: 80 << 30,
		Message: "cannot have 2 of class h100: GPUBudget b0 in namespace tenant-acme sets memory to 160Gi, with 80Gi in use there and below, " +
			"which leaves room for 1; free some, or have the limit raised",
	}, tenants(t, "acme memory=160Gi", "acme-a 1 h100").CheckOrder("tenant-acme-dev", "h100", 2))
}

func TestMemoryUseDoesNotWrapRound(t *testing.T) {
	w := tenants(t, "acme memory=1Ei", strings.Repeat("acme 1024 h100;", 17))
	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.Memory = ptr.To(resource.MustParse("1Pi")) })
	assert.Equal(t, int64(math.MaxInt64), w.CheckOrder(acme, "h100", 1).Used)
}

func (w *world) parent(namespace, parent string) {
	w.store.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{naming.ParentLabel: parent}}})
}

func TestUseFollowsANamespaceToItsNewParent(t *testing.T) {
	w := tenants(t, "acme total=4; other total=4", "acme-a-x 3 h100")
	w.parent("tenant-acme-a", "tenant-other")
	assert.Nil(t, w.CheckOrder(acme, "h100", 4))
	assert.Equal(t, int64(3), w.CheckOrder("tenant-other", "h100", 2).Used)
}

func TestAParentCycleRefusesOrdersUntilItIsMended(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.parent("a", "b")
	w.parent("b", "a")
	w.parent("child", "a")
	w.device("child", "d", "h100", 1)
	w.settle()
	assert.Equal(t, "BadTenantTree: the namespaces a < b < a form a cycle; an operator must correct their gpuberth.io/parent labels",
		whyNot(w.getDevice("child/d").Status.Conditions))
	w.parent("b", "")
	w.settle()
	assert.Equal(t, states{"d": "Bound n1"}, w.devices())
}

func TestATreeMayBe32Deep(t *testing.T) {
	w := newWorld(t)
	assert.Nil(t, w.CheckOrder("tenant-a"+strings.Repeat("-a", 30), "h100", 1))
	assert.Equal(t, model.BadTenantTree, w.CheckOrder("tenant-a"+strings.Repeat("-a", 31), "h100", 1).Reason)
}

func TestNamesDoNotNestWithoutAPrefix(t *testing.T) {
	s := model.New(model.DefaultOptions())
	for _, obj := range store.List[model.Object](tenants(t, "acme total=0", "").store) {
		s.Set(obj)
	}
	assert.Nil(t, s.CheckOrder("tenant-acme-dev", "h100", 1))
	assert.NotNil(t, s.CheckOrder(acme, "h100", 1))
}

func TestRaisingABudgetBindsTheOldestAndLoweringItEvictsNothing(t *testing.T) {
	w := tenants(t, "acme total=1", "")
	w.node("n1", 8)
	w.device("tenant-acme-z", "first", "h100", 1)
	w.device("tenant-acme-y", "big", "h100", 3)
	w.device("tenant-acme-x", "second", "h100", 1)
	w.device("tenant-acme-w", "third", "h100", 1)
	w.settle()
	w.budget(acme, "b0", total(2))
	w.settle()
	want := states{"first": "Bound n1", "big": "Pending OverBudget", "second": "Bound n1", "third": "Pending OverBudget"}
	assert.Equal(t, want, w.devices())

	w.budget(acme, "b0", total(0))
	w.after(time.Hour)
	assert.Equal(t, want, w.devices())
	used := store.Get[*v1alpha1.GPUBudget](w.store, acme, "b0").Status.Used
	assert.Equal(t, "2 map[h100:2] 160Gi", fmt.Sprint(used.Total, used.Classes, &used.Memory))
}

func TestNothingBindsBeforeItsNamespaceHasBeenSeen(t *testing.T) {
	w := tenants(t, "acme total=0", "")
	w.node("n1", 8)
	w.store.Put(&v1alpha1.GPUDevice{ObjectMeta: metav1.ObjectMeta{Namespace: "new", Name: "d"}, Spec: v1alpha1.GPUDeviceSpec{ClassName: "h100"}})
	w.settle()
	w.parent("new", acme)
	w.settle()
	assert.Equal(t, states{"d": "Pending OverBudget"}, w.devices())
}

func TestARawQuotaCapsPodsAndDevicesTogether(t *testing.T) {
	w := tenants(t, "acme raw=3; acme total=10", "")
	w.node("n1", 8)
	w.device("tenant-acme-a", "d", "h100", 2)
	w.rawPod("tenant-acme-b", "pod", 2)
	w.settle()
	assert.Contains(t, w.lastEvent("tenant-acme-b/pod"), "OverBudget: cannot have 2 of nvidia.com/GH100_H100: ResourceQuota quota in namespace tenant-acme")
	w.store.Remove(w.getDevice("tenant-acme-a/d"))
	w.settle()
	assert.Equal(t, "n1", w.nodeOf("tenant-acme-b/pod"))
}

func TestAWaitForUnitsSaysSoWhenAnotherClassUsesUpItsBudget(t *testing.T) {
	for name, wait := range map[string]func(*world){
		"an order":         func(w *world) { w.device("tenant-acme-dev", "late-gpu-0", "h100", 1) },
		"a VM":             func(w *world) { w.vm("tenant-acme-dev/late", h100s(1)); w.start("tenant-acme-dev/late") },
		"a preemptible VM": func(w *world) { w.vm("tenant-acme-dev/late", h100s(1), preemptible); w.start("tenant-acme-dev/late") },
	} {
		w := newWorld(t)
		w.node("n1", 0, offering("gpuberth.io/l40s", 1))
		w.budget(acme, "b", total(1))
		wait(w)
		w.after(time.Hour)
		assert.Equal(t, "Pending NoCapacity", w.devices()["late-gpu-0"], name)

		w.device(acme, "rival", "l40s", 1)
		w.settle()
		w.after(10 * time.Second)
		assert.Equal(t, states{"rival": "Bound n1", "late-gpu-0": "Pending OverBudget"}, w.devices(), name)
	}
}

func TestAParentThatDoesNotExistRefusesOnlyNewOrders(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.device("other", "hold", "h100", 2)
	w.settle()
	edit(w, "", "other", func(n *corev1.Namespace) { n.Labels = map[string]string{naming.ParentLabel: "acme"} })
	no := w.CheckOrder("other", "h100", 1)
	require.Equal(t, model.BadTenantTree, no.Reason)
	assert.Contains(t, no.Message, "the parent of namespace other is acme, which does not exist")
	assert.Equal(t, []model.Lookup{{Kind: model.LookupNamespace, Name: "acme"}}, w.Lookups("other", no))

	w.device("other", "order", "h100", 1)
	w.rawPod("other", "raw", 1)
	w.run("other/vm", gpus("device.gpuberth.io/hold"))
	assert.Equal(t, states{"hold": "Attached n1", "order": "Pending BadTenantTree"}, w.devices())
	assert.Contains(t, w.lastEvent("other/raw"), "BadTenantTree")

	w.store.Put(&corev1.Namespace{ObjectMeta: w.meta("", "acme")})
	w.settle()
	assert.Equal(t, "Bound n1", w.devices()["order"])
	assert.Equal(t, "n1", w.nodeOf("other/raw"))
}

func TestABorrowerUnderAMemoryLimitIsJudgedBesideOtherUse(t *testing.T) {
	w := newWorld(t)
	w.node("n1", 8)
	w.budget(acme, "b", v1alpha1.GPUBudgetSpec{Memory: new(resource.MustParse("240Gi"))})
	w.rawPod(acme, "raw", 1)
	w.settle()
	w.run("borrower", h100s(2), preemptible)
	assert.Equal(t, states{"borrower-gpu-0": "Attached n1"}, w.devices())
}
