// A shoal policy: prefers the hosts of one rack, and then the least loaded.
package main

import "shoal/policy"

// PreferRack's fields are the policy's settings, as in `--set rack=b`.
type PreferRack struct {
	Rack string `json:"rack"`
}

// Score judges one host, and the highest wins. policy.Reject(why) would rule the host out.
func (p PreferRack) Score(vm policy.Request, host policy.Host) policy.Verdict {
	if rack, ok := host.Label("rack"); ok && rack == p.Rack {
		return policy.Score(1 - host.Load())
	}
	return policy.Score(-host.Load())
}

// The value given here holds the settings' defaults.
func init() { policy.Export(PreferRack{Rack: "a"}) }

// Go requires main, but a plugin never runs it.
func main() {}
