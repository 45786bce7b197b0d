package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc/peer"
)

// severable is a listener whose connections a handler can cut.
type severable struct{ net.Listener }

// caller is both a connection and its remote address, which is all that gRPC shows a handler.
type caller struct{ net.Conn }

func (c caller) RemoteAddr() net.Addr { return c }
func (c caller) Network() string      { return "tcp" }
func (c caller) String() string       { return c.Conn.RemoteAddr().String() }

func (l severable) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	return caller{connection}, err
}

func hangUp(ctx context.Context) {
	from, _ := peer.FromContext(ctx)
	from.Addr.(caller).Close()
}

// proxy tunnels by CONNECT to one address, and refuses all else.
type proxy struct {
	url, target string
	tunnels     atomic.Int64
}

func startProxy(target string) *proxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{url: "http://" + listener.Addr().String(), target: target}
	go http.Serve(listener, p)
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect || r.Host != p.target {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	far, err := net.Dial("tcp", p.target)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	p.tunnels.Add(1)
	io.WriteString(near, "HTTP/1.1 200 Connection established\r\n\r\n")
	go func() {
		io.Copy(far, buffered.Reader)
		far.Close()
	}()
	io.Copy(near, far)
}
