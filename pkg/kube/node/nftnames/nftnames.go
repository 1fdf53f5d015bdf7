// Package nftnames lets kube-proxy work on a host whose /etc/protocols is missing or incomplete.
//
// nft takes "tcp" on any host, but lists it as 6 unless that file names it. kube-proxy compares what it
// lists with what it wants. So it adds the entry with "tcp", and then deletes the one with 6, which is the same.
// On such a host kube-proxy finds this binary as its nft, which runs the real one and puts the names in.
package nftnames

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
)

const (
	// Program is the name under which this binary runs Main.
	Program = "nft"
	// variable holds the path of the real nft.
	variable = "QUORATE_HOST_NFT"
)

// names holds the protocols that a Service can have, by number.
var names = map[string]string{"6": "tcp", "17": "udp", "132": "sctp"}

// Needed reports whether this host's nft lists any of those protocols by another name than kube-proxy's.
func Needed() bool {
	text, _ := limited.ReadFile("/etc/protocols", limited.MaxText) // one that cannot be read names nothing
	return !namesAll(string(text))
}

// namesAll reads the file as the C library does: the first line with a number counts.
func namesAll(protocols string) bool {
	first := map[string]string{}
	for line := range strings.Lines(protocols) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) >= 2 {
			first[words[1]] = cmp.Or(first[words[1]], words[0])
		}
	}
	for number, name := range names {
		if first[number] != name {
			return false
		}
	}
	return true
}

// Install puts the stand-in into a folder, and returns the variables with which a program inside this binary finds it.
func Install(folder string) (env []string, err error) {
	host, err := exec.LookPath(Program)
	if err != nil {
		return nil, err
	}
	link := filepath.Join(folder, Program)
	if err := errors.Join(os.MkdirAll(folder, 0o700), datadir.Remove(link)); err != nil {
		return nil, err
	}
	// That is the caller's binary, even after an upgrade has replaced its file.
	return []string{"PATH=" + folder + ":" + os.Getenv("PATH"), variable + "=" + host}, os.Symlink("/proc/self/exe", link)
}

// Main is the stand-in. It returns its exit status.
func Main() int {
	err := standIn(os.Getenv(variable), os.Args[1:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok { // nft has said why
		return exit.ExitCode()
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		return 1
	}
	return 0
}

func standIn(host string, args []string) error {
	if host == "" {
		return errors.New("quorate runs nft only for kube-proxy; run the host's nft instead")
	}
	if !slices.Contains(args, "--json") {
		return syscall.Exec(host, append([]string{Program}, args...), os.Environ())
	}
	cmd := exec.Command(host, args...)
	cmd.Stdin, cmd.Stderr = os.Stdin, os.Stderr
	listing, err := cmd.Output()
	if err != nil {
		return err
	}
	if listing, err = withNames(listing); err != nil {
		return fmt.Errorf("cannot read what %s lists: %w", host, err)
	}
	_, err = os.Stdout.Write(listing)
	return err
}
