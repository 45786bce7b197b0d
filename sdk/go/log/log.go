// Package log writes lines that the agent keeps with the decision.
// In native tests they go to standard error.
package log

import "fmt"

// In the order of the WIT's enum.
type level uint8

const (
	levelDebug level = iota
	levelInfo
	levelWarn
	levelError
)

// Debugf writes a line of use when looking for a fault.
func Debugf(format string, args ...any) { write(levelDebug, fmt.Sprintf(format, args...)) }

// Infof writes a line on ordinary progress.
func Infof(format string, args ...any) { write(levelInfo, fmt.Sprintf(format, args...)) }

// Warnf says that something is wrong, and the policy goes on.
func Warnf(format string, args ...any) { write(levelWarn, fmt.Sprintf(format, args...)) }

// Errorf says that something failed.
func Errorf(format string, args ...any) { write(levelError, fmt.Sprintf(format, args...)) }
