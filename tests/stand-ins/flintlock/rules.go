package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var devicePattern = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

// admit returns the error that flintlockd gives for a spec, if any.
func (d *daemon) admit(s *spec) error {
	if s.ID == "" {
		return errors.New("name is required")
	}
	if field := brokenField(s); field != "" {
		return fmt.Errorf("validation failures found: %s", field)
	}
	if !slices.Contains(d.hypervisors, s.Provider) {
		return fmt.Errorf("microvm provider %s isn't available", s.Provider)
	}
	hasMacvtap := slices.ContainsFunc(s.Interfaces, func(n nic) bool { return n.Type == macvtap })
	if s.Provider == "firecracker" && hasMacvtap {
		return errors.New("macvtap not supported by the microvm provider")
	}
	if s.Provider == "firecracker" && sharedFolders(s) > 0 {
		return errors.New("virtiofs not supported by the microvm provider")
	}
	// The daemon takes any flat YAML map of strings. This knows only those that are JSON.
	if text := s.Metadata["meta-data"]; text != "" {
		data, err := base64.StdEncoding.DecodeString(text)
		if err = errors.Join(err, json.Unmarshal(data, new(map[string]string))); err != nil {
			return fmt.Errorf("adding instance data: %w", err)
		}
	}
	if harm := harmOf(s); harm != "" {
		log.Fatalf("flintlockd would accept %s, and %s", s.ID, harm)
	}
	return nil
}

func brokenField(s *spec) string {
	switch {
	case s.Vcpu < 1 || s.Vcpu > 64:
		return "VCPU"
	case s.MemoryMiB < 1024 || s.MemoryMiB > 32768:
		return "MemoryInMb"
	case s.Kernel != nil && (!isImage(s.Kernel.Image) || s.Kernel.Filename == ""):
		return "Kernel"
	case s.Initrd != nil && !isImage(s.Initrd.Image):
		return "Initrd"
	case s.Root == nil && s.Initrd == nil, s.Root != nil && s.Root.Source.Folder != "":
		return "RootVolume"
	case sharedFolders(s) > 1, slices.ContainsFunc(s.Volumes, hasTwoSources):
		return "AdditionalVolumes"
	case len(s.Interfaces) == 0, slices.ContainsFunc(s.Interfaces, isBroken):
		return "NetworkInterfaces"
	}
	return ""
}

// harmOf says what would go wrong later with a spec that the daemon lets through.
func harmOf(s *spec) string {
	switch {
	case s.Kernel == nil:
		return "crash for want of a kernel"
	case s.Root == nil:
		return "never launch it without a root volume"
	case strings.Contains(s.Namespace+s.ID, "/"):
		return "fail every later list"
	case len(s.Namespace+s.ID) > 36:
		return "make a socket's path too long"
	case s.Initrd != nil && s.Initrd.Filename == "":
		return "take a folder for the initrd"
	case slices.ContainsFunc(s.Volumes, func(v volume) bool { return v.MountPoint != "" }):
		return "drop keys from its vendor-data"
	}
	devices := map[string]bool{"eth0": s.Provider == "firecracker"}
	for _, n := range s.Interfaces {
		switch {
		case n.Overrides != nil && n.Overrides.Bridge == nil:
			return "crash for want of a bridge's name"
		case devices[n.Device]:
			return "confuse two interfaces named " + n.Device
		case n.MAC == "":
			return "give an interface no MAC"
		case n.Address != nil && !s.Kernel.AddNetworkConfig:
			return "not apply its static address"
		}
		devices[n.Device] = true
	}
	for key, value := range s.Metadata {
		if _, err := base64.StdEncoding.DecodeString(value); err != nil {
			return "fail to decode " + key
		}
	}
	return ""
}

func sharedFolders(s *spec) (count int) {
	for _, v := range s.Volumes {
		if v.Source.Folder != "" {
			count++
		}
	}
	return count
}

func hasTwoSources(v volume) bool { return v.Source.Folder != "" && v.Source.Image != "" }

func isImage(reference string) bool {
	parsed, err := url.Parse("oci://" + reference)
	return err == nil && parsed.Host != "" && !strings.Contains(reference, "://")
}

func isCIDR(text string) bool {
	_, _, err := net.ParseCIDR(text)
	return err == nil
}

func isBroken(n nic) bool {
	if _, err := net.ParseMAC(n.MAC); (err != nil && n.MAC != "") || !devicePattern.MatchString(n.Device) {
		return true
	}
	a := n.Address
	return a != nil && (!isCIDR(a.CIDR) || (a.Gateway != nil && !isCIDR(*a.Gateway)) ||
		slices.ContainsFunc(a.Nameservers, func(ip string) bool { return net.ParseIP(ip) == nil }))
}
