//go:build cgo

package main

/*
#include <stdlib.h>
#include <string.h>

static void *volatile last;

static void keep_receipt(void) {
	last = memset(malloc(1000), 1, 1000); // leaks
}
*/
import "C"

func init() {
	modes["cgo"] = func(int) { C.keep_receipt() }
}
