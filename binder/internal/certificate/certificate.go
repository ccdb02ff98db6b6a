// Package certificate gives the webhooks a serving certificate. cert-controller
// makes it, renews it and hands its CA to the API server; this package serves it
// from a watch on the Secret, as a mounted Secret can take a minute to fill.
package certificate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Serving is the certificate of the binder's Service.
type Serving struct {
	Secret   types.NamespacedName
	DNSName  string
	Webhooks string // the name of both webhook configurations
	Dir      string

	current  atomic.Pointer[tls.Certificate]
	injected chan struct{}
}

// AddTo starts the rotator and the watch with a manager.
func (s *Serving) AddTo(ctx context.Context, mgr manager.Manager) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("making the certificate directory: %w", err)
	}
	s.injected = make(chan struct{})
	err := rotator.AddRotator(mgr, &rotator.CertRotator{
		SecretKey: s.Secret, CertDir: s.Dir, DNSName: s.DNSName, IsReady: s.injected,
		CAName: "gpuberth", CAOrganization: "gpuberth",
		Webhooks: []rotator.WebhookInfo{{Name: s.Webhooks, Type: rotator.Mutating}, {Name: s.Webhooks, Type: rotator.Validating}},
	})
	if err != nil {
		return fmt.Errorf("adding the certificate rotator: %w", err)
	}
	load := func(item any) {
		if secret, ok := item.(*corev1.Secret); ok && len(secret.Data) > 0 {
			if err := s.load(secret); err != nil {
				log.FromContext(ctx).Error(err, "Cannot load the serving certificate", "secret", s.Secret)
			}
		}
	}
	informer, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{})
	if err == nil {
		_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: load, UpdateFunc: func(_, item any) { load(item) }})
	}
	if err != nil {
		return fmt.Errorf("watching the Secret %s: %w", s.Secret, err)
	}
	return nil
}

func (s *Serving) load(secret *corev1.Secret) error {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	s.current.Store(&pair)
	// The rotator takes this file as the sign that the certificate is in use.
	return os.WriteFile(filepath.Join(s.Dir, corev1.TLSCertKey), secret.Data[corev1.TLSCertKey], 0o600)
}

// Get is for tls.Config.
func (s *Serving) Get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if pair := s.current.Load(); pair != nil {
		return pair, nil
	}
	return nil, fmt.Errorf("the Secret %s has no certificate yet", s.Secret)
}

// Ready is a readiness check.
func (s *Serving) Ready(*http.Request) error {
	select {
	case <-s.injected:
		_, err := s.Get(nil)
		return err
	default:
		return errors.New("the webhook configurations do not have the CA yet")
	}
}
