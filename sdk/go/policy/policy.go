// Package policy is for writing shoal policies: a score or a rejection for each host that could take a VM.
//
//	type OneRack struct {
//		Rack string `json:"rack" shoal:"required"`
//	}
//
//	func (p OneRack) Score(vm policy.Request, host policy.Host) policy.Verdict {
//		if rack, _ := host.Label("rack"); rack != p.Rack {
//			return policy.Reject("not in rack %s", p.Rack)
//		}
//		return policy.Score(-host.Load())
//	}
//
//	func init() { policy.Export(OneRack{}) }
//	func main() {}
package policy

import (
	"fmt"
	"path"
	"runtime"
	"strings"
)

// Policy is a way to rank hosts: a struct whose exported fields are its settings.
type Policy interface {
	// Score judges one host. The highest score is asked first.
	Score(vm Request, host Host) Verdict
}

// Ranker is for a Policy that must see all hosts at once, or that can fail. Rank is then called in place of Score.
type Ranker interface {
	// Rank returns one verdict for each host, in order. An error leaves the VM queued.
	Rank(vm Request, hosts []Host) ([]Verdict, error)
}

// Verdict is a policy's opinion of one host. Make one with [Score] or [Reject].
type Verdict struct {
	Score    float64
	Rejected bool
	Reason   string
}

// Score accepts a host. The score must be finite; the agent breaks ties.
func Score(score float64) Verdict { return Verdict{Score: score} }

// Reject says that the VM must not go to a host, and why.
func Reject(format string, args ...any) Verdict {
	return Verdict{Rejected: true, Reason: fmt.Sprintf(format, args...)}
}

// Export makes a policy this plugin's export. Its fields' values are the settings' defaults.
// Call it in init: main never runs.
func Export[P Policy](defaults P) {
	export(func(vm Request, settings string, hosts []Host) ([]Verdict, error) {
		return judge(defaults, settings, vm, hosts)
	})
}

type decider func(vm Request, settings string, hosts []Host) ([]Verdict, error)

// judge applies the settings and asks the policy. A panic becomes an error with its text and line.
func judge[P Policy](defaults P, settings string, vm Request, hosts []Host) (verdicts []Verdict, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			verdicts, err = nil, fmt.Errorf("%spanic: %v", panicSite(), cause)
		}
	}()
	policy, err := configure(defaults, settings)
	if err != nil || len(hosts) == 0 {
		return nil, err
	}
	// Rank may have a pointer receiver even if Score does not.
	for _, candidate := range []any{policy, &policy} {
		if ranker, ok := candidate.(Ranker); ok {
			return ranker.Rank(vm, hosts)
		}
	}
	verdicts = make([]Verdict, len(hosts))
	for i, host := range hosts {
		verdicts[i] = policy.Score(vm, host)
	}
	return verdicts, nil
}

// panicSite is the innermost line of the policy's own code, as "file.go:12: ".
func panicSite() string {
	var callers [64]uintptr
	// Skips Callers, this function and the deferred one.
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	fallback := ""
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		site := fmt.Sprintf("%s:%d: ", path.Base(frame.File), frame.Line)
		// Of import paths, only the SDK's and the standard library's have no dot at their start.
		root, _, isNested := strings.Cut(frame.Function, "/")
		if strings.HasPrefix(root, "main.") || isNested && strings.Contains(root, ".") {
			return site
		}
		if fallback == "" && !strings.HasPrefix(root, "runtime.") {
			fallback = site
		}
	}
	return fallback
}
