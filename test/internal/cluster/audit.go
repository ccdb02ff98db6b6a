package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"time"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  userGroups: [system:serviceaccounts]
  verbs: [create, update, patch, delete, deletecollection]
`

// Write is a service account's attempt to change an object, successful or not.
type Write struct {
	// At is when the API server received the request.
	At   time.Time
	Verb string
	// Resource includes any subresource, as in "gpudevices/status".
	Resource  string
	Namespace string
	Name      string
	// Code is the HTTP status of the answer.
	Code int
}

func (w Write) String() string {
	return fmt.Sprintf("%s %s %s: %d", w.Verb, w.Resource, path.Join(w.Namespace, w.Name), w.Code)
}

// Writes returns, from the API server's audit log, what a service account has written since a moment.
func (c *Cluster) Writes(namespace, account string, since time.Time) ([]Write, error) {
	log, err := os.ReadFile(c.auditLog())
	if err != nil {
		return nil, err
	}
	user := "system:serviceaccount:" + namespace + ":" + account
	var writes []Write
	// The last line may be half written.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event struct {
			RequestReceivedTimestamp time.Time
			Verb                     string
			User                     struct{ Username string }
			ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus           struct{ Code int }
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading %s: %w", c.auditLog(), err)
		}
		if object := event.ObjectRef; event.User.Username == user && !event.RequestReceivedTimestamp.Before(since) {
			writes = append(writes, Write{
				At: event.RequestReceivedTimestamp, Verb: event.Verb, Code: event.ResponseStatus.Code,
				Resource: path.Join(object.Resource, object.Subresource), Namespace: object.Namespace, Name: object.Name,
			})
		}
	}
	return writes, nil
}

func (c *Cluster) auditLog() string {
	return c.path("log", "audit.log")
}
