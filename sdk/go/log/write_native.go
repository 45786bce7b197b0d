//go:build !wasip1

package log

import (
	"fmt"
	"os"
)

func write(level level, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", [...]string{"Debug", "Info", "Warn", "Error"}[level], message)
}
