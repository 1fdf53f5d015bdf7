// Command app is the tests' workload.
//
//	app                  answers HTTP with its host name; /note keeps what ?add= gives in /data, and shows it
//	app URL              prints what a URL answers
//	app fill             writes to /data at up to 100 MiB a second, without end, and goes on when the disk is full
//	app grab             allocates all the room of /data at once, again and again
//	app URL... loop      asks for the URLs again and again, without waiting for the answers
//	app ask TARGET...    asks each target 20 times, and fails at the first error
//	app probe TARGET...  asks each target 20 times a second, and prints "UNIXNANOS TARGET ok" or the error in place of ok
//
// A target is an http URL, "api" for the kubernetes Service, or "dns" for the cluster's DNS.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"syscall"
	"time"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 0:
		serve()
	case args[0] == "fill", args[0] == "grab":
		fill(args[0] == "grab")
	case args[0] == "ask":
		askAll(args[1:])
	case args[0] == "probe":
		probe(args[1:])
	case args[len(args)-1] == "loop":
		for ; ; time.Sleep(50 * time.Millisecond) {
			for _, url := range args[:len(args)-1] {
				go func() { _ = fetch(url, time.Second, io.Discard) }()
			}
		}
	default:
		if err := fetch(args[0], 3*time.Second, os.Stdout); err != nil {
			log.Fatal(err)
		}
	}
}

func fill(atOnce bool) {
	file, err := os.OpenFile("/data/fill", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		log.Fatal(err)
	}
	for block := make([]byte, 1<<20); ; time.Sleep(10 * time.Millisecond) {
		if atOnce {
			_ = syscall.Fallocate(int(file.Fd()), 0, 0, 1<<40) // ext4 keeps what it got before it failed
		} else {
			_, _ = file.Write(block)
		}
	}
}

func fetch(url string, timeout time.Duration, to io.Writer) error {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Timeout: timeout, Transport: transport}).Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(to, resp.Body)
	return err
}

func serve() {
	name, _ := os.Hostname()
	fmt.Println("serving as", name)
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "hello from ", name) })
	http.HandleFunc("/note", func(w http.ResponseWriter, r *http.Request) {
		file, err := os.OpenFile("/data/note", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		defer func() { _ = file.Close() }()
		_, _ = file.WriteString(r.FormValue("add"))
		_, _ = io.Copy(w, io.NewSectionReader(file, 0, 1<<20))
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}
