package cluster

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/utils/ptr"
)

// lifetime is how long credentials last; a demo cluster may be left running.
const lifetime = 365 * 24 * time.Hour

// authority is one self-signed certificate that signs the clients' and is also
// the API server's own.
type authority struct {
	cert    *x509.Certificate
	key     *ecdsa.PrivateKey
	certPEM []byte
}

// WriteCertificate stores a self-signed certificate for a host name on loopback, with its key, and returns it.
// It also serves as a client's certificate.
func WriteCertificate(certFile, keyFile, host string) ([]byte, error) {
	a, err := newAuthority(certFile, keyFile, netip.AddrFrom4([4]byte{127, 0, 0, 1}), host)
	if err != nil {
		return nil, err
	}
	return a.certPEM, nil
}

func newAuthority(certFile, keyFile string, server netip.Addr, host string) (*authority, error) {
	a := &authority{cert: &x509.Certificate{
		Subject:               pkix.Name{CommonName: host},
		IPAddresses:           []net.IP{server.AsSlice()},
		DNSNames:              []string{host},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}}
	var err error
	if a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	certPEM, keyPEM, err := a.issue(a.cert, a.key)
	if err != nil {
		return nil, err
	}
	a.certPEM = certPEM
	return a, errors.Join(os.WriteFile(certFile, certPEM, 0o600), os.WriteFile(keyFile, keyPEM, 0o600))
}

func (a *authority) issue(template *x509.Certificate, key *ecdsa.PrivateKey) (certPEM, keyPEM []byte, err error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM, err
}

// User returns credentials for a user in the given groups.
func (c *Cluster) User(name string, groups ...string) (*rest.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	certPEM, keyPEM, err := c.authority.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, key)
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate for %s: %w", name, err)
	}
	return &rest.Config{
		Host:            "https://" + c.options.Address.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: c.authority.certPEM, CertData: certPEM, KeyData: keyPEM},
		QPS:             -1,
	}, nil
}

// ServiceAccount returns credentials that hold only a service account's token.
// A token bound to a node names that node, as the token of a pod there does;
// pass "" for none.
func ServiceAccount(ctx context.Context, admin *rest.Config, namespace, name, node string) (*rest.Config, error) {
	clients, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: ptr.To(int64(lifetime.Seconds())),
	}}
	if node != "" {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node}
	}
	request, err = clients.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	config := rest.AnonymousClientConfig(admin)
	config.BearerToken = request.Status.Token
	return config, nil
}
