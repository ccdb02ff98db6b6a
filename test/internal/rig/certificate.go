package rig

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"regexp"
	"strconv"
)

// ServiceHost is the name under which the API server calls the webhooks.
const ServiceHost = BinderName + "." + Namespace + ".svc"

var expiryMetric = regexp.MustCompile(`(?m)^gpuberth_certificate_expiry_timestamp_seconds (.*)$`)

// Serves fails unless a new connection to the replica shows a certificate, which
// the CA has signed and whose expiry the replica's metrics give. Both are PEM.
func (b *Binder) Serves(ctx context.Context, certificate, ca []byte) error {
	config := &tls.Config{ServerName: ServiceHost, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(ca)
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", b.webhook.String())
	if err != nil {
		return fmt.Errorf("%s: %w", b.Name, err)
	}
	defer conn.Close()
	shown := conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
	if want, _ := pem.Decode(certificate); want == nil || !bytes.Equal(want.Bytes, shown.Raw) {
		return fmt.Errorf("%s serves another certificate", b.Name)
	}
	metrics, err := b.Metrics(ctx)
	if err != nil {
		return err
	}
	for _, match := range expiryMetric.FindAllStringSubmatch(metrics, 1) {
		if seconds, _ := strconv.ParseFloat(match[1], 64); int64(seconds) == shown.NotAfter.Unix() {
			return nil
		}
	}
	return fmt.Errorf("the certificate of %s expires at %d, and its metrics say %q", b.Name, shown.NotAfter.Unix(), expiryMetric.FindString(metrics))
}

// DropConnections ends those that the API server keeps open to the binders, so that it checks their certificates again.
func (r *Rig) DropConnections() {
	for _, binder := range r.Binders() {
		r.service.disconnect(binder)
	}
}
