// Command app is the tests' workload. It answers HTTP with its host name, or
// given a URL, prints what that answers.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	if len(os.Args) > 1 {
		resp, err := (&http.Client{Timeout: 3 * time.Second}).Get(os.Args[1])
		if err != nil {
			log.Fatal(err)
		}
		defer func() { _ = resp.Body.Close() }()
		_, _ = io.Copy(os.Stdout, resp.Body)
		return
	}
	name, _ := os.Hostname()
	fmt.Println("serving as", name)
	log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "hello from ", name)
	})))
}
