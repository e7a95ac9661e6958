//go:build race

package main

import (
	"os"
	"syscall"
)

// Nobody reads a worker's exit status, and it gets no environment. So under
// `make race` it starts again with the setting that makes a race end it at once.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "serve" && os.Getenv("GORACE") == "" {
		panic(syscall.Exec("/proc/self/exe", os.Args, append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")))
	}
}
