// For the benchmarks: serves miniredis on a free loopback port, until standard input ends.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	"github.com/alicebob/miniredis/v2"
)

func main() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	fmt.Println("redis://" + server.Addr())
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Print(err)
	}
}
