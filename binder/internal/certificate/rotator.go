package certificate

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"

	"github.com/open-policy-agent/cert-controller/pkg/rotator"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// addRotator runs cert-controller on every replica. Their updates of the Secret
// carry its version, so one certificate wins and the others adopt it.
func (s *Serving) addRotator(ctx context.Context, mgr manager.Manager) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("making the certificate directory: %w", err)
	}
	if err := s.createSecret(ctx); err != nil {
		return err
	}
	names := map[string]string{"secrets": s.Secret.Name, "mutatingwebhookconfigurations": s.Webhooks, "validatingwebhookconfigurations": s.Webhooks}
	config := rest.CopyConfig(mgr.GetConfig())
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return byName{next, names} })
	err := rotator.AddRotator(withConfig{mgr, config}, &rotator.CertRotator{
		SecretKey: s.Secret, CertDir: s.Dir, DNSName: s.DNSName, IsReady: make(chan struct{}),
		CAName: "gpuberth", CAOrganization: "gpuberth",
		Webhooks: []rotator.WebhookInfo{{Name: s.Webhooks, Type: rotator.Mutating}, {Name: s.Webhooks, Type: rotator.Validating}},
	})
	if err != nil {
		return fmt.Errorf("adding the certificate rotator: %w", err)
	}
	return nil
}

// createSecret makes the empty Secret that the rotator needs, and leaves the data
// of one that exists. RBAC can limit an apply to one name, and not a plain create.
func (s *Serving) createSecret(ctx context.Context) error {
	secret := applycorev1.Secret(s.Secret.Name, s.Secret.Namespace).WithLabels(map[string]string{"app.kubernetes.io/name": "gpuberth"})
	if err := s.client.Apply(ctx, secret, client.FieldOwner("gpuberth-binder"), client.ForceOwnership); err != nil {
		return fmt.Errorf("making the Secret %s: %w", s.Secret, err)
	}
	return nil
}

// tellRotator writes the file that the rotator takes as the sign that its certificate is in use.
func (s *Serving) tellRotator(certificate []byte) error {
	return os.WriteFile(filepath.Join(s.Dir, corev1.TLSCertKey), certificate, 0o600)
}

// withConfig is a manager from which the rotator builds its cache with another configuration.
type withConfig struct {
	manager.Manager
	config *rest.Config
}

func (m withConfig) GetConfig() *rest.Config { return m.config }

// byName narrows the lists and watches of each resource to one name. The rotator
// has no setting for that, and would need the right to read every Secret of the namespace.
type byName struct {
	next  http.RoundTripper
	names map[string]string
}

func (t byName) RoundTrip(request *http.Request) (*http.Response, error) {
	if name, narrowed := t.names[path.Base(request.URL.Path)]; narrowed {
		request = request.Clone(request.Context())
		query := request.URL.Query()
		query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", name).String())
		request.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(request)
}
