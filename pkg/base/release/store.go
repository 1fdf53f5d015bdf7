package release

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
)

const binaryName = "quorate"

// CheckCommand is the hidden command with which a release says whether it can
// run here. It reads the server's arguments from its input, as they may hold a token.
const CheckCommand = "release-check"

// A Store is the releases that are installed in a data dir.
type Store struct{ datadir.Dir }

// State says which release runs.
type State struct {
	// Current and Previous are versions in the data dir, or empty for the installed binary.
	Current  string `json:"current,omitempty"`
	Previous string `json:"previous,omitempty"`
	// Trial is set until Current has been ready for a while, and Probation until all servers have reached it.
	Trial     bool `json:"trial,omitempty"`
	Probation bool `json:"probation,omitempty"`
	// Starts counts its starts meanwhile, since it last ran well and stopped in order.
	Starts int `json:"starts,omitempty"`
	// Dropped is the version that kept crashing.
	Dropped string `json:"dropped,omitempty"`
}

// Staged is a release that has been verified and unpacked.
type Staged struct {
	Manifest
	// Digest is the archive's SHA-256.
	Digest string `json:"digest"`
}

func (s Store) path(elem ...string) string {
	return s.Path(append([]string{"server", "releases"}, elem...)...)
}

// State reads the state, which is the zero value until a release has been started.
func (s Store) State() (State, error) { return readOptional[State](s.path("state.json")) }

// SetState writes it.
func (s Store) SetState(state State) error { return datadir.WriteJSON(s.path("state.json"), state) }

// MinVersion returns the minimum versions: those that all servers are known to have reached.
func (s Store) MinVersion() (Versions, error) { return readOptional[Versions](s.Versions()) }

// RaiseMinVersion records that they have reached these.
func (s Store) RaiseMinVersion(reached Versions) error {
	minimum, err := s.MinVersion()
	if err != nil || !Older(minimum.Quorate, reached.Quorate) {
		return err
	}
	return datadir.WriteJSON(s.Versions(), reached)
}

// CheckOwn refuses to run this binary on data that it is too old or too new for.
func (s Store) CheckOwn() error {
	minimum, err := s.MinVersion()
	if err == nil {
		if err = Check(minimum, Own()); err != nil {
			err = fmt.Errorf("this binary cannot run on data dir %s: %w", s.Dir, err)
		}
	}
	return err
}

func readOptional[T any](path string) (T, error) {
	v, err := datadir.ReadJSON[T](path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}

// stage puts a release into the data dir, unless it is there, and has it check that it can run here with args.
func (s Store) stage(ctx context.Context, origin Origin, version, digest string, args []string) (Staged, error) {
	if _, err := parse(version); err != nil {
		return Staged{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	state, err := s.State()
	if err != nil {
		return Staged{}, err
	}
	entries, _ := os.ReadDir(s.path())
	for _, e := range entries {
		if name := e.Name(); e.IsDir() && name != version && name != state.Current && name != state.Previous {
			_ = os.RemoveAll(s.path(name))
		}
	}
	record := s.path(version, "release.json") // written last
	staged, err := datadir.ReadJSON[Staged](record)
	if err != nil || (digest != "" && !strings.EqualFold(digest, staged.Digest)) {
		if err := datadir.Remove(record); err != nil {
			return staged, err
		}
		if staged, err = fetch(ctx, origin, version, digest, s.path(version)); err != nil {
			return staged, err
		}
	}
	if err := preflight(ctx, s.path(version, binaryName), staged.Versions, args); err != nil {
		// Without its record it is fetched again, in case the source has been fixed.
		return staged, errors.Join(fmt.Errorf("%s fails its pre-flight check: %w", version, err), datadir.Remove(record))
	}
	return staged, datadir.WriteJSON(record, staged)
}

// Discard has a release fetched afresh when it is next wanted.
func (s Store) Discard(version string) error { return datadir.Remove(s.path(version, "release.json")) }

func preflight(ctx context.Context, binary string, v Versions, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	input, err := json.Marshal(args)
	if err != nil {
		return err
	}
	run := func(command string) (string, error) {
		cmd := exec.CommandContext(ctx, binary, command)
		cmd.Stdin, cmd.WaitDelay = bytes.NewReader(input), time.Second
		output, err := cmd.CombinedOutput()
		if line, _, _ := strings.Cut(strings.TrimPrefix(string(output), "quorate: "), "\n"); err != nil {
			return "", fmt.Errorf("%.300s (%s %s: %w)", line, filepath.Base(binary), command, err)
		}
		return string(output), nil
	}
	says, err := run("version")
	if err != nil {
		return err
	}
	if !strings.HasPrefix(says, "quorate "+v.Quorate+"\n") || !strings.Contains(says, "Kubernetes "+v.Kubernetes) || !strings.Contains(says, "etcd "+v.Etcd) {
		return fmt.Errorf("its binary is %.100q, which is not what its manifest says", strings.Join(strings.Fields(says), " "))
	}
	_, err = run(CheckCommand)
	return err
}
