package main

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"maps"
	"slices"
	"strings"
)

// control obeys a test. Each answer is the whole state: records, calls, tunnels and the proxy's URL.
//
//	look               changes nothing
//	stop, start        close the port and every connection, and listen again; records stay
//	pause, resume      the work that launches and removes VMs
//	lose-reply METHOD  its next call has its effect, and then the connection is cut
//	delay METHOD       its next call times out, and has its effect at `land`
//	land
//	plant RECORD       stores this JSON under a new uid
//	drop UID           removes a record at once
func control(s *server, p *proxy, input io.Reader, output io.Writer) {
	d, lines := s.daemon, bufio.NewScanner(input)
	lines.Buffer(nil, 1<<20)
	for line := "look"; ; line = lines.Text() {
		command, argument, _ := strings.Cut(line, " ")
		d.Lock()
		switch command {
		case "look":
		case "stop":
			d.Unlock()
			s.grpc.Stop()
			d.Lock()
		case "start":
			s.start()
		case "pause", "resume":
			d.paused = command == "pause"
		case "lose-reply", "delay":
			d.mishaps[argument] = command
		case "land":
			for _, effect := range d.delayed {
				effect()
			}
			d.delayed = nil
		case "plant":
			var planted record
			check(json.Unmarshal([]byte(argument), &planted))
			d.store(planted)
		case "drop":
			delete(d.records, argument)
		default:
			log.Fatalf("there is no command %q", command)
		}
		records := []*record{}
		for _, uid := range slices.Sorted(maps.Keys(d.records)) {
			records = append(records, d.records[uid])
		}
		check(json.NewEncoder(output).Encode(map[string]any{
			"records": records, "calls": d.calls, "tunnels": p.tunnels.Load(), "proxy": p.url,
		}))
		d.Unlock()
		if !lines.Scan() {
			return
		}
	}
}
