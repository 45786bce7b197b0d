package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// Only images with this prefix can be pulled.
	registry = "registry.example/ok/"
	tick     = 100 * time.Millisecond
)

// flags are those of the real daemon that change how it treats a record.
type flags struct {
	hypervisors      []string
	bridge, stateDir string
	maximumRetry     int
}

// daemon keeps the records. Its methods need its lock.
type daemon struct {
	sync.Mutex
	flags
	records map[string]*record
	serial  int

	// For tests: see control.go.
	paused  bool
	calls   map[string]int
	mishaps map[string]string
	delayed []func()
}

func newDaemon(f flags) *daemon {
	d := &daemon{
		flags:   f,
		records: map[string]*record{},
		calls:   map[string]int{},
		mishaps: map[string]string{},
	}
	go func() {
		for range time.Tick(tick) {
			d.Lock()
			if !d.paused {
				d.reconcile()
			}
			d.Unlock()
		}
	}()
	return d
}

func (d *daemon) create(in request) (any, error) {
	s := in.Microvm
	if s == nil {
		return nil, status.Error(codes.InvalidArgument, "invalid create microvm request")
	}
	s.Namespace, s.Provider = cmp.Or(s.Namespace, "default"), cmp.Or(s.Provider, d.hypervisors[0])
	s.Vcpu, s.MemoryMiB = cmp.Or(s.Vcpu, 2), cmp.Or(s.MemoryMiB, 1024)
	if err := d.admit(s); err != nil {
		return nil, fmt.Errorf("creating microvm: %w", err)
	}
	if s.Provider == "firecracker" {
		own := nic{Device: "eth0", Type: tap, MAC: "AA:FF:00:00:00:01", Address: &address{CIDR: "169.254.0.1/16"}}
		s.Interfaces = append([]nic{own}, s.Interfaces...)
	}
	return map[string]any{"microvm": d.store(record{Version: 1, Spec: *s}).echo()}, nil
}

// store gives every record a new uid, whatever others have its name.
func (d *daemon) store(r record) *record {
	d.serial++
	r.Spec.UID = fmt.Sprintf("01%024d", d.serial)
	d.records[r.Spec.UID] = &r
	return &r
}

func (d *daemon) find(uid, doing string) (*record, error) {
	if uid == "" {
		return nil, status.Error(codes.InvalidArgument, "invalid request")
	}
	if r := d.records[uid]; r != nil {
		return r, nil
	}
	// A plain error, which gRPC sends as UNKNOWN.
	return nil, fmt.Errorf("%s microvm: microvm spec //%s not found", doing, uid)
}

func (d *daemon) get(in request) (any, error) {
	r, err := d.find(in.UID, "getting")
	if err != nil {
		return nil, err
	}
	return map[string]any{"microvm": r.echo()}, nil
}

func (d *daemon) delete(in request) (any, error) {
	r, err := d.find(in.UID, "deleting")
	if err != nil {
		return nil, err
	}
	r.Status.State, r.Status.Retry = deleting, 0
	r.Version++
	return struct{}{}, nil
}

// list is in random order, as the daemon's is.
func (d *daemon) list(in request) (any, error) {
	var found []record
	for _, r := range d.records {
		s := r.Spec
		if cmp.Or(in.Namespace, s.Namespace) == s.Namespace && cmp.Or(in.Name, s.ID) == s.ID {
			found = append(found, r.echo())
		}
	}
	return map[string]any{"microvm": found}, nil
}

func (d *daemon) reconcile() {
	for uid, r := range d.records {
		switch {
		case r.Status.State == deleting:
			delete(d.records, uid)
		case r.Status.State != pending:
			continue
		case r.Status.Retry > d.maximumRetry:
			r.Status.State = failed
		case r.unpack() && r.connect(d.bridge):
			r.Status.State, r.Status.Retry = created, 0
			if s := r.Spec; s.GuestAgent {
				r.Status.Vsock = filepath.Join(d.stateDir, "vm", s.Namespace, s.ID, s.UID, "guest-agent.vsock")
			}
		default:
			r.Status.Retry++
		}
		r.Version++
	}
}

// unpack mounts the images in the daemon's order, up to the first that cannot be pulled.
func (r *record) unpack() bool {
	s, status := &r.Spec, &r.Status
	volumes := append([]volume{*s.Root}, s.Volumes...)
	// Every volume has a status from the first attempt on, with an empty mount.
	status.Volumes = map[string]mounted{}
	for _, v := range volumes {
		status.Volumes[v.ID] = mounted{}
	}
	pull := func(image string, to *mount) bool {
		if strings.HasPrefix(image, registry) {
			to.Source = "/snapshots/" + s.UID
		}
		return to.Source != ""
	}
	for _, v := range volumes {
		to := mount{Source: v.Source.Folder}
		ok := pull(v.Source.Image, &to)
		status.Volumes[v.ID] = mounted{to}
		if !ok {
			return false
		}
	}
	status.Kernel = &mount{}
	if ok := pull(s.Kernel.Image, status.Kernel); !ok || s.Initrd == nil {
		return ok
	}
	status.Initrd = &mount{}
	return pull(s.Initrd.Image, status.Initrd)
}

// connect makes the interfaces in order, up to the first tap that has no bridge to join.
func (r *record) connect(bridge string) bool {
	r.Status.Links = map[string]link{}
	for i, one := range r.Spec.Interfaces {
		end := link{Name: fmt.Sprintf("fltap%d", i)}
		isForMetadata := r.Spec.Provider == "firecracker" && one.Device == "eth0"
		if one.Type == macvtap || isForMetadata || one.Overrides != nil || bridge != "" {
			end.Index = i + 1
		}
		r.Status.Links[one.Device] = end
		if end.Index == 0 {
			return false
		}
	}
	return true
}
