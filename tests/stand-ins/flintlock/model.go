package main

import "encoding/json"

// A record's states.
const (
	pending = iota
	created
	failed
	deleting
)

// An interface's types.
const (
	macvtap = iota
	tap
)

// request has the fields of every method's request.
type request struct {
	Microvm   *spec  `json:"microvm"`
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type record struct {
	Version int      `json:"version"`
	Spec    spec     `json:"spec"`
	Status  progress `json:"status"`
}

type spec struct {
	ID         string            `json:"id"`
	Namespace  string            `json:"namespace"`
	UID        string            `json:"uid"`
	Provider   string            `json:"provider,omitempty"`
	Vcpu       int               `json:"vcpu"`
	MemoryMiB  int               `json:"memory_in_mb"`
	Kernel     *file             `json:"kernel"`
	Initrd     *file             `json:"initrd"`
	Root       *volume           `json:"root_volume"`
	Volumes    []volume          `json:"additional_volumes"`
	Interfaces []nic             `json:"interfaces"`
	Metadata   map[string]string `json:"metadata"`
	GuestAgent bool              `json:"allow_guest_agent,omitempty"`
}

type file struct {
	Image            string            `json:"image"`
	Filename         string            `json:"filename"`
	Cmdline          map[string]string `json:"cmdline,omitempty"`
	AddNetworkConfig bool              `json:"add_network_config,omitempty"`
}

type volume struct {
	ID         string `json:"id"`
	ReadOnly   bool   `json:"is_read_only"`
	MountPoint string `json:"mount_point,omitempty"`
	Source     struct {
		Image  string `json:"container_source,omitempty"`
		Folder string `json:"virtiofs_source,omitempty"`
	} `json:"source"`
}

type nic struct {
	Device    string   `json:"device_id"`
	Type      int      `json:"type"`
	MAC       string   `json:"guest_mac"`
	Address   *address `json:"address"`
	Overrides *struct {
		Bridge *string `json:"bridge_name"`
	} `json:"overrides"`
}

type address struct {
	CIDR        string   `json:"address"`
	Gateway     *string  `json:"gateway"`
	Nameservers []string `json:"nameservers"`
}

type progress struct {
	State   int                `json:"state"`
	Retry   int                `json:"retry"`
	Volumes map[string]mounted `json:"volumes"`
	Kernel  *mount             `json:"kernel_mount"`
	Initrd  *mount             `json:"initrd_mount"`
	Links   map[string]link    `json:"links"`
	Vsock   string             `json:"vsock_path,omitempty"`
}

// link is the host's end of an interface.
type link struct {
	Name  string `json:"host_device_name"`
	Index int    `json:"index"`
}

type mounted struct {
	Mount mount `json:"mount"`
}

type mount struct {
	Source string `json:"source"`
}

// echo is the record as the daemon returns it, less the fields that it never does.
func (r *record) echo() (echo record) {
	check(json.Unmarshal(must(json.Marshal(r)), &echo))
	echo.Spec.Provider = ""
	for i := range echo.Spec.Volumes {
		echo.Spec.Volumes[i].MountPoint = ""
	}
	for i := range echo.Spec.Interfaces {
		echo.Spec.Interfaces[i].Overrides = nil
	}
	return echo
}
