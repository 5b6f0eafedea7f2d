// A service that handles 100 orders a second and makes garbage, until its input closes.
package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"
)

type ledger struct{ orders [][]byte }

var (
	books   ledger
	garbage []byte
	modes   = map[string]func(int){}
)

func (l *ledger) add(size int) {
	l.orders = append(l.orders, make([]byte, size)) // leaks
}

func init() {
	modes["leak"] = func(int) {
		books.add(40000) // inlines
	}
	modes["library"] = func(int) {
		books.orders = append(books.orders, bytes.Repeat([]byte("x"), 40000)) // repeats
	}
	modes["cache"] = func(n int) {
		for len(books.orders) < 500 {
			books.add(40000)
		}
		books.add(40000)
		books.orders[n%500] = books.orders[500]
		books.orders = books.orders[:500]
	}
}

func main() {
	go func() {
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	handle := modes[os.Args[1]]
	handle(0)
	fmt.Println("ready")
	for n := 1; ; n++ {
		handle(n)
		garbage = make([]byte, 300000)
		time.Sleep(10 * time.Millisecond)
	}
}
