//go:build light

package main

import "runtime"

// Any use of the profile makes the linker keep it. This one compiles faster than net/http.
func init() {
	runtime.MemProfileRate = 64 * 1024
	runtime.MemProfile(nil, false)
}
