package e2e

import (
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

const (
	ownSecret = "gpuberth-binder-tls"
	day       = 24 * time.Hour
)

func TestVMsStartWhileTheLeaderDiesAndTheCertificateRotates(t *testing.T) {
	r := rig.Use(t)
	old, before := r.Leader(), served(r, ownSecret)

	// The leader dies at its third attachment, with other starts at every stage around it.
	var attachments atomic.Int32
	var killed atomic.Pointer[rig.Binder]
	r.Intercept(func(request rig.Request, forward func() int) {
		if request.From == old && strings.Contains(request.Path, "/gpudevices/") && strings.HasSuffix(request.Path, "/status") && attachments.Add(1) == 3 {
			old.Kill()
			assert.NoError(t, r.Client.Delete(t.Context(), tlsSecret(ownSecret)))
			killed.Store(old)
		}
		forward()
	})
	var vms []*kubevirtv1.VirtualMachine
	start := func(count int) {
		for range count {
			vms = append(vms, rig.VM(ns, fmt.Sprint("vm", len(vms)), rig.Class("h100", 1)))
			r.Create(vms[len(vms)-1])
		}
	}
	start(6)
	await(r, "the leader to be killed", &killed)
	start(5)
	r.Must(old.ExpireLease(t.Context()))
	r.Must(old.Start(t.Context()))
	start(5)

	var units []string
	for _, vm := range vms {
		vmi := r.Running(vm)
		require.Len(t, rig.Addresses(vmi), 1)
		units = append(units, vmi.Status.NodeName+" "+rig.Addresses(vmi)[0])
		assert.Equal(t, vmi.UID, r.DeviceIn(ns, vm.Name+"-gpu-0", v1alpha1.PhaseAttached).Status.AttachedTo.UID)
	}
	slices.Sort(units)
	assert.Len(t, slices.Compact(units), 16, "every card has a VM of its own")
	assert.Len(t, r.Devices(ns), 16)
	assert.NotEqual(t, before.Data["ca.crt"], served(r, ownSecret).Data["ca.crt"])
}

func TestCertificateMendsItself(t *testing.T) {
	for name, mishap := range map[string]struct {
		cause   func(*rig.Test, *corev1.Secret)
		keepsCA bool
	}{
		"about to expire": {keepsCA: true, cause: func(r *rig.Test, secret *corev1.Secret) {
			r.Edit(secret, func() { sign(r, secret, storedCA(r, secret), 30*day) })
		}},
		"emptied": {cause: func(r *rig.Test, secret *corev1.Secret) {
			r.Edit(secret, func() { secret.Data = nil })
		}},
		"garbled": {keepsCA: true, cause: func(r *rig.Test, secret *corev1.Secret) {
			r.Edit(secret, func() { secret.Data["tls.crt"] = []byte("not a certificate") })
		}},
		"deleted": {cause: func(r *rig.Test, secret *corev1.Secret) { r.Delete(secret) }},
		"deleted while the binder is down": {cause: func(r *rig.Test, secret *corev1.Secret) {
			for _, binder := range r.Binders() {
				binder.Kill()
			}
			r.Delete(secret)
			r.RestartBinders()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.Use(t)
			before := served(r, ownSecret)
			mishap.cause(r, tlsSecret(ownSecret))
			after := tlsSecret(ownSecret)
			r.Until("a certificate for a year", after, func() bool {
				valid, _ := rotator.ValidCert(after.Data["ca.crt"], after.Data["tls.crt"], after.Data["tls.key"], rig.ServiceHost, nil, time.Now().Add(360*day))
				return valid
			})
			assert.NotEqual(t, before.Data["tls.key"], served(r, ownSecret).Data["tls.key"])
			assert.Equal(t, mishap.keepsCA, slices.Equal(before.Data["ca.crt"], after.Data["ca.crt"]), "whether the CA is the same")
		})
	}
}

func TestReplicasThatRaceAgreeOnOneCertificate(t *testing.T) {
	r := rig.Use(t)
	secret := served(r, ownSecret)
	var mu sync.Mutex
	writes := map[*rig.Binder]bool{}
	resume := make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	r.Intercept(func(request rig.Request, forward func() int) {
		if !strings.HasSuffix(request.Path, "/secrets/"+ownSecret) {
			forward()
			return
		}
		mu.Lock()
		writes[request.From] = true
		mu.Unlock()
		<-resume
		forward()
	})
	r.Edit(secret, func() { secret.Data = nil })
	r.Eventually("each replica to have made a certificate", func(context.Context) error {
		mu.Lock()
		defer mu.Unlock()
		if len(writes) < 2 {
			return fmt.Errorf("%d have", len(writes))
		}
		return nil
	})
	release()
	served(r, ownSecret)
}

// The test does cert-manager's part, as the chart's objects ask for it.
func TestBinderServesCertManagersCertificate(t *testing.T) {
	r := rig.Use(t)
	class := &v1alpha1.GPUClass{
		ObjectMeta: metav1.ObjectMeta{Name: "other"},
		Spec:       v1alpha1.GPUClassSpec{Mode: v1alpha1.ModePassthrough, ResourceName: "example.com/gpu"},
	}
	r.Create(class)
	rawPodIsGated := func(ctx context.Context) error {
		pod := rig.Pod("default", "raw", class.Resource(), 1)
		if err := r.Client.Create(ctx, pod, client.DryRunAll); err != nil || len(pod.Spec.SchedulingGates) == 1 {
			return err
		}
		return errors.New("it has no gate")
	}
	r.Eventually("the binder's copies of the webhooks", rawPodIsGated)

	chart, flags := useCertManager(t, r)
	from := chart["MutatingWebhookConfiguration/gpuberth"].GetAnnotations()["cert-manager.io/inject-ca-from"]
	require.Equal(t, rig.Namespace+"/gpuberth-binder", from)
	require.Equal(t, from, chart["ValidatingWebhookConfiguration/gpuberth"].GetAnnotations()["cert-manager.io/inject-ca-from"])
	spec := chart["Certificate/gpuberth-binder"].Object["spec"].(map[string]any)
	require.Equal(t, []any{rig.ServiceHost}, spec["dnsNames"])
	secret := tlsSecret(spec["secretName"].(string))
	t.Cleanup(func() { assert.NoError(t, r.Client.Delete(context.WithoutCancel(t.Context()), secret)) })

	for _, binder := range r.Binders() {
		r.Must(binder.Launch(flags...))
	}
	notReady := func(reason string) {
		for _, binder := range r.Binders() {
			r.Eventually(binder.Name+" to say why it is not ready", func(ctx context.Context) error {
				if err := binder.Check(ctx, "certificate"); err == nil || !strings.Contains(err.Error(), reason) {
					return errors.Join(errors.New("it does not say: "+reason), err)
				}
				return nil
			})
		}
	}
	notReady("has no certificate yet")
	ca := newCA(r)
	sign(r, secret, ca, 60*day)
	r.Create(secret)
	notReady("would not accept the certificate")

	// The first certificate, a renewal, and then another CA.
	for _, ca := range []*rotator.KeyPairArtifacts{ca, ca, newCA(r)} {
		r.Edit(secret, func() { sign(r, secret, ca, 30*day) })
		inject(r, ca.CertPEM)
		assert.Equal(t, secret.Data, served(r, secret.Name).Data, "the binder leaves the Secret alone")
		r.Eventually("the copies to work", rawPodIsGated)
	}
	vm := rig.VM(ns, "train", rig.Class("h100", 1))
	r.Create(vm)
	r.Running(vm)
}

// useCertManager stops the binders, and gives them for this test the rights that they have with cert-manager.
func useCertManager(t *testing.T, r *rig.Test) (chart map[string]*unstructured.Unstructured, flags []string) {
	render := func(ctx context.Context, values ...string) map[string]*unstructured.Unstructured {
		objects, err := r.Render(ctx, values...)
		require.NoError(t, err)
		byName := map[string]*unstructured.Unstructured{}
		for _, object := range objects {
			byName[object.GetKind()+"/"+object.GetName()] = object
		}
		for _, binder := range r.Binders() {
			binder.Kill()
			require.NoError(t, binder.ExpireLease(ctx))
		}
		for _, role := range []string{"Role/", "ClusterRole/"} {
			require.NoError(t, r.Client.Update(ctx, byName[role+rig.BinderName]))
		}
		return byName
	}
	t.Cleanup(func() { render(context.WithoutCancel(t.Context())) })
	chart = render(t.Context(), "certManager.enabled=true")
	containers, _, _ := unstructured.NestedSlice(chart["Deployment/"+rig.BinderName].Object, "spec", "template", "spec", "containers")
	args, _, _ := unstructured.NestedStringSlice(containers[0].(map[string]any), "args")
	// The rig's binders have directories of their own.
	return chart, slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--cert-dir") })
}

func tlsSecret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: name}}
}

// served waits until every replica serves a Secret's certificate and the API server accepts it. It returns the Secret.
func served(r *rig.Test, name string) (secret *corev1.Secret) {
	r.Eventually("every replica to serve the certificate of "+name, func(ctx context.Context) error {
		secret = tlsSecret(name)
		if err := r.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret); err != nil {
			return err
		}
		for _, binder := range r.Binders() {
			if err := binder.Serves(ctx, secret.Data["tls.crt"], secret.Data["ca.crt"]); err != nil {
				return err
			}
		}
		r.DropConnections()
		return errors.Join(
			r.Client.Create(ctx, rig.VMI("default", "probe", rig.Class("h100", 1)), client.DryRunAll),
			r.Client.Create(ctx, rig.Device("default", "probe", "h100", 1), client.DryRunAll))
	})
	return secret
}

// inject does what cert-manager's injector does: it sets the CA of every webhook in a configuration.
func inject(r *rig.Test, ca []byte) {
	name := metav1.ObjectMeta{Name: "gpuberth"}
	mutating, validating := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: name}, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: name}
	r.Edit(mutating, func() {
		for i := range mutating.Webhooks {
			mutating.Webhooks[i].ClientConfig.CABundle = ca
		}
	})
	r.Edit(validating, func() {
		for i := range validating.Webhooks {
			validating.Webhooks[i].ClientConfig.CABundle = ca
		}
	})
}

var issuer = rotator.CertRotator{CAName: "test", DNSName: rig.ServiceHost, ExtKeyUsages: &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}

func newCA(r *rig.Test) *rotator.KeyPairArtifacts {
	ca, err := issuer.CreateCACert(time.Now().Add(-time.Hour), time.Now().Add(365*day))
	r.Must(err)
	return ca
}

func storedCA(r *rig.Test, secret *corev1.Secret) *rotator.KeyPairArtifacts {
	pair, err := tls.X509KeyPair(secret.Data["ca.crt"], secret.Data["ca.key"])
	r.Must(err)
	return &rotator.KeyPairArtifacts{Cert: pair.Leaf, Key: pair.PrivateKey.(*rsa.PrivateKey), CertPEM: secret.Data["ca.crt"]}
}

// sign puts a new certificate in a Secret, and does not store it.
func sign(r *rig.Test, secret *corev1.Secret, ca *rotator.KeyPairArtifacts, lifetime time.Duration) {
	cert, key, err := issuer.CreateCertPEM(ca, time.Now().Add(-time.Hour), time.Now().Add(lifetime))
	r.Must(err)
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data["ca.crt"], secret.Data["tls.crt"], secret.Data["tls.key"] = ca.CertPEM, cert, key
}
