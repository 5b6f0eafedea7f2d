//go:build !noprofile && !light

package main

import _ "net/http/pprof"
