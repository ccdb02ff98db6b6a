package rig

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// service does kube-proxy's job for the binder's Service: it hands each
// connection to the next ready replica, and drops it if there is none.
type service struct {
	listener net.Listener
	binders  func() []*Binder

	mu    sync.Mutex
	turn  int
	peers map[net.Conn]*Binder
}

func (r *Rig) serve() (*service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &service{listener: listener, binders: r.Binders, peers: map[net.Conn]*Binder{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.relay(conn)
		}
	}()
	return s, nil
}

func (s *service) port() int { return s.listener.Addr().(*net.TCPAddr).Port }

func (s *service) close() { s.listener.Close() }

func (s *service) relay(conn net.Conn) {
	defer conn.Close()
	binder := s.next()
	if binder == nil {
		return
	}
	peer, err := net.Dial("tcp", binder.webhook.String())
	if err != nil {
		return
	}
	s.mu.Lock()
	s.peers[peer] = binder
	s.mu.Unlock()

	// Either side's end, however it comes, ends the other.
	go func() {
		_, _ = io.Copy(peer, conn)
		peer.Close()
	}()
	_, _ = io.Copy(conn, peer)

	s.mu.Lock()
	delete(s.peers, peer)
	s.mu.Unlock()
}

func (s *service) next() *Binder {
	s.mu.Lock()
	s.turn++
	turn := s.turn
	s.mu.Unlock()
	// The API server gives a webhook no longer.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	binders := s.binders()
	for i := range binders {
		if binder := binders[(turn+i)%len(binders)]; binder.Ready(ctx) == nil {
			return binder
		}
	}
	return nil
}

// disconnect ends the connections that the API server keeps open to a replica.
func (s *service) disconnect(binder *Binder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for peer, owner := range s.peers {
		if owner == binder {
			peer.Close()
		}
	}
}
