package release

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/version"
)

// maxStarts is how often a release may start without proving itself.
const maxStarts = 3

// installedVariable tells a release which binary started it: "VERSION PATH".
const installedVariable = "QUORATE_INSTALLED"

// Installed returns the version and the path of the binary that the init system starts.
func Installed() (installedVersion, path string) {
	if installedVersion, path, ok := strings.Cut(os.Getenv(installedVariable), " "); ok {
		return installedVersion, path
	}
	path, _ = os.Executable()
	return version.Quorate, path
}

// next returns the state after one more start, and the release to start, or "" for the installed binary.
func (s State) next(installed string) (State, string) {
	if s.Probation && Older(installed, s.Current) {
		if s.Starts++; s.Starts > maxStarts {
			s = State{Current: s.Previous, Dropped: s.Current}
		}
	}
	if Older(installed, s.Current) {
		return s, s.Current
	}
	return s, ""
}

// Launch replaces this process with the data dir's current release, unless this
// binary is at least as new. Then it returns.
func Launch(dir datadir.Dir) error {
	releases := Store{dir}
	state, _ := releases.State() // the server reports what is wrong with the data dir
	if os.Getenv(installedVariable) != "" || state.Current == "" {
		return nil
	}
	installed, path := Installed()
	// Only a start that gets the data dir is a try.
	claim, lockErr := datadir.Open(dir)
	if lockErr == nil {
		defer claim.Close()
	}
	for {
		after, release := state.next(installed)
		if lockErr == nil && after != state {
			if err := releases.SetState(after); err != nil {
				return err
			}
			if after.Dropped != state.Dropped {
				fmt.Fprintf(os.Stderr, "quorate: release %s keeps crashing; going back to %s\n", after.Dropped, cmp.Or(release, installed))
			}
		}
		if release == "" {
			return nil
		}
		err := syscall.Exec(releases.path(release, binaryName), os.Args, append(os.Environ(), installedVariable+"="+installed+" "+path))
		if state = after; !state.Probation {
			return fmt.Errorf("cannot start release %s in %s: %w; install that version or a later one", release, releases.path(), err)
		}
	}
}

// Restart replaces this process with the installed binary, which starts over.
// To the init system it is the same process.
func Restart() error {
	_, path := Installed()
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, installedVariable+"=") })
	return fmt.Errorf("cannot restart as %s: %w", path, syscall.Exec(path, os.Args, env))
}
