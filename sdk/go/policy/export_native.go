//go:build !wasip1

package policy

// A native test has no agent to call it.
func export(decider) {}
