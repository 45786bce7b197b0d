// A strict stand-in for flintlockd's gRPC API. It starts no VM, and listens only on loopback.
//
// It prints one line of JSON when it listens. Then it reads one command from each line of its
// input, answers each with a line of JSON, and exits when the input ends. See control.go.
package main

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/dynamicpb"
)

// server is the daemon's front. It can stop and start again while the records stay.
type server struct {
	daemon  *daemon
	address string
	token   string
	tls     *tls.Config
	grpc    *grpc.Server
}

func main() {
	port := flag.Int("port", 9090, "the port on 127.0.0.1")
	token := flag.String("token", "", "the basic-auth token; none if empty")
	certificates := flag.String("tls", "", "serve TLS 1.3, and write ca.pem, client.pem and client.key to this folder")
	mutual := flag.Bool("mutual", false, "insist on a client's certificate")
	hypervisors := flag.String("hypervisors", "firecracker,cloudhypervisor", "those that are enabled")
	bridge := flag.String("bridge-name", "br0", "the bridge for taps; a real daemon has none by default")
	stateDir := flag.String("state-dir", "/var/lib/flintlock", "only reported: nothing is made there")
	maximumRetry := flag.Int("maximum-retry", 2, "a real daemon's default is 10")
	flag.Parse()

	s := &server{
		daemon:  newDaemon(flags{strings.Split(*hypervisors, ","), *bridge, *stateDir, *maximumRetry}),
		address: fmt.Sprintf("127.0.0.1:%d", *port),
		token:   *token,
	}
	if *certificates != "" {
		s.tls = newTLS(*certificates, *mutual)
	}
	s.start()
	control(s, startProxy(s.address), os.Stdin, os.Stdout)
}

func (s *server) start() {
	var options []grpc.ServerOption
	if s.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.tls)))
	}
	s.grpc = grpc.NewServer(options...)
	s.grpc.RegisterService(&grpc.ServiceDesc{
		ServiceName: "microvm.services.api.v1alpha1.MicroVM",
		Methods: []grpc.MethodDesc{
			s.method("CreateMicroVM", "Create", "One", s.daemon.create),
			s.method("GetMicroVM", "Uid", "One", s.daemon.get),
			s.method("DeleteMicroVM", "Uid", "Empty", s.daemon.delete),
			s.method("ListMicroVMs", "Query", "Many", s.daemon.list),
		},
	}, nil)
	go s.grpc.Serve(severable{must(net.Listen("tcp", s.address))})
}

func (s *server) method(name, input, output string, handle func(request) (any, error)) grpc.MethodDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		message := dynamicpb.NewMessage(messageType(input))
		if err := decode(message); err != nil {
			return nil, err
		}
		if err := s.authenticate(ctx); err != nil {
			return nil, err
		}
		d := s.daemon
		d.Lock()
		defer d.Unlock()
		d.calls[name]++
		var in request
		fromMessage(message, &in)
		mishap := d.mishaps[name]
		delete(d.mishaps, name)
		if mishap == "delay" {
			d.delayed = append(d.delayed, func() { handle(in) })
			return nil, status.Error(codes.DeadlineExceeded, "context deadline exceeded")
		}
		out, err := handle(in)
		if mishap == "lose-reply" {
			d.Unlock()
			hangUp(ctx)
			d.Lock()
		}
		if err != nil {
			return nil, err
		}
		return toMessage(out, output), nil
	}
	return grpc.MethodDesc{MethodName: name, Handler: handler}
}

func (s *server) authenticate(ctx context.Context) error {
	if s.token == "" {
		return nil
	}
	header := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), "")
	scheme, given, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "basic") {
		return status.Error(codes.Unauthenticated, "could not extract token from request header")
	}
	if given != base64.StdEncoding.EncodeToString([]byte(s.token)) {
		return status.Error(codes.Unauthenticated, "invalid auth token")
	}
	return nil
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
