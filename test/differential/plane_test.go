package differential

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// plane is etcd and an API server, with no controller manager.
type plane struct {
	*cluster.Cluster
	dir    string
	client client.Client
	shared []client.Object // by all scenarios
}

func startPlane(t *testing.T) *plane {
	t.Helper()
	log.SetLogger(logr.Discard())
	t.Setenv("GOGC", "400") // The control plane lives briefly, and its time matters more than its memory.
	p := &plane{dir: t.TempDir()}
	var err error
	p.Cluster, err = cluster.Start(t.Context(), p.dir, cluster.Options{APIServerFlags: []string{
		// Without the cache, the scheduler's first lists cannot be stale.
		"--watch-cache=false",
		// These need a controller, or would keep a pod from stating its own priority and overhead.
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition,Priority,RuntimeClass",
	}})
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	config := rest.CopyConfig(p.Admin)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	p.client, err = client.New(config, client.Options{})
	require.NoError(t, err)

	for _, team := range []string{"red", "blue"} {
		p.shared = append(p.shared, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team, Labels: map[string]string{"team": team}}})
	}
	class := func(name string, mode storagev1.VolumeBindingMode, allowed ...corev1.TopologySelectorTerm) client.Object {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: "csi.example", VolumeBindingMode: &mode, AllowedTopologies: allowed}
	}
	p.shared = append(p.shared,
		class("immediate", storagev1.VolumeBindingImmediate),
		class("anywhere", storagev1.VolumeBindingWaitForFirstConsumer),
		class("zone-b", storagev1.VolumeBindingWaitForFirstConsumer, corev1.TopologySelectorTerm{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: []string{"b"}}},
		}))
	for _, obj := range p.shared {
		require.NoError(t, p.create(t.Context(), obj))
	}
	return p
}

// create stores an object, with the phase or the deletion timestamp that a create leaves out.
func (p *plane) create(ctx context.Context, obj client.Object) error {
	wanted := obj.DeepCopyObject()
	err := p.client.Create(ctx, obj)
	switch wanted := wanted.(type) {
	case *corev1.PersistentVolume:
		if err == nil && wanted.Status.Phase != "" {
			obj.(*corev1.PersistentVolume).Status.Phase = wanted.Status.Phase
			err = p.client.Status().Update(ctx, obj)
		}
	case *corev1.Pod:
		if err == nil && wanted.Status.Phase != "" {
			obj.(*corev1.Pod).Status.Phase = wanted.Status.Phase
			err = p.client.Status().Update(ctx, obj)
		}
		// With no kubelet, it stays terminating.
		if err == nil && wanted.DeletionTimestamp != nil {
			if err = p.client.Delete(ctx, obj); err == nil {
				err = p.client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("creating %s: %w", obj.GetName(), err)
	}
	return nil
}

// schedule runs kube-scheduler until it has bound or refused every pod, and returns the pods by name.
//
// It starts only now, and fills its caches and its queue before its first decision. So it has seen every
// object, and takes each scenario's pods by priority, counting the earlier ones. Its first answer is final.
func (p *plane) schedule(t *testing.T) map[string]*corev1.Pod {
	t.Helper()
	ctx := t.Context()
	last := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "red", Name: "last"}, Spec: corev1.PodSpec{
		Priority: ptr.To[int32](-1000), NodeSelector: map[string]string{"scenario": "none"}, Containers: []corev1.Container{{Name: "main", Image: "none"}},
	}}
	require.NoError(t, p.create(ctx, last))

	program, err := cluster.Tool(ctx, "kube-scheduler")
	require.NoError(t, err)
	kubeconfig := filepath.Join(p.dir, "kubeconfig")
	require.NoError(t, cluster.WriteKubeconfig(kubeconfig, p.Admin))
	scheduler, err := cluster.Run(filepath.Join(p.dir, "log", "kube-scheduler.log"), program,
		"--kubeconfig", kubeconfig, "--secure-port", "0", "--leader-elect=false", "--kube-api-qps", "-1")
	require.NoError(t, err)
	defer scheduler.Kill()
	await := func(what string, try func(context.Context) error) {
		require.NoError(t, p.Await(ctx, what, func(ctx context.Context) error {
			require.NoError(t, scheduler.Ended())
			return try(ctx)
		}))
	}

	// Volumes stay as the binder saw them until every pod has had its turn.
	await("the scheduler to reach the end of its queue", func(ctx context.Context) error {
		if err := p.client.Get(ctx, client.ObjectKeyFromObject(last), last); err != nil {
			return err
		}
		return answered(last)
	})
	pods := map[string]*corev1.Pod{}
	await("the scheduler's answers", func(ctx context.Context) error {
		var list corev1.PodList
		if err := p.bindClaims(ctx); err != nil {
			return err
		}
		if err := p.client.List(ctx, &list); err != nil {
			return err
		}
		for i := range list.Items {
			pod := &list.Items[i]
			if err := answered(pod); err != nil {
				return err
			}
			pods[pod.Name] = pod
		}
		return nil
	})
	return pods
}

func answered(pod *corev1.Pod) error {
	if pod.Spec.NodeName == "" && schedulerRefusal(pod) == "" {
		return fmt.Errorf("%s is neither bound nor refused: %v", pod.Name, pod.Status.Conditions)
	}
	return nil
}

// schedulerRefusal returns why the scheduler has refused a pod, if it has.
func schedulerRefusal(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message
		}
	}
	return ""
}
