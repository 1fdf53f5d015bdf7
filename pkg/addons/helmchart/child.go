package helmchart

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Program is the name under which the binary does a Job. It reads that from standard input, and writes a Result.
const Program = "quorate-helm"

// A Result says how a Job went.
type Result struct {
	// Done says what is installed now, and Failure why nothing is.
	Done, Failure string
	// Version is that of the chart which is installed.
	Version string
	// Forbidden is set if the Job failed after its authors were refused something.
	Forbidden bool
}

// passedOn are the variables that the child inherits, in either case: those that lead to a repository.
var passedOn = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// runChild does a Job in an empty home, so that none of the host's Helm plugins, repositories or credentials take part.
func runChild(ctx context.Context, j Job, kubeconfig, scratch string) (result Result, err error) {
	// A reinstall runs hooks four times.
	limit := 4*j.Timeout + 5*time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not end within %s; raise the timeout", limit))
	defer cancel()
	input, err := json.Marshal(j)
	if err = errors.Join(err, os.MkdirAll(scratch, 0o700)); err != nil {
		return Result{}, err
	}
	home, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = os.RemoveAll(home) }()

	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Dir, cmd.Stdin = []string{Program}, home, bytes.NewReader(input)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(passedOn, strings.ToUpper(name))
	}), "HOME="+home, "TMPDIR="+home)
	// KUBECONFIG is a list, so it could not name every path.
	if err := errors.Join(os.Mkdir(home+"/.kube", 0o700), os.Symlink(kubeconfig, home+"/.kube/config")); err != nil {
		return Result{}, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // Pdeathsig goes by the thread
	defer runtime.UnlockOSThread()
	output, err := cmd.Output()
	switch {
	case ctx.Err() != nil:
		return Result{}, context.Cause(ctx)
	case err != nil || json.Unmarshal(output, &result) != nil:
		return Result{}, fmt.Errorf("the process that runs Helm ended early (%s); check the server's memory and the chart's templates", cmd.ProcessState)
	case result.Forbidden:
		return Result{}, forbiddenError{errors.New(result.Failure)}
	case result.Failure != "":
		return Result{}, errors.New(result.Failure)
	}
	return result, nil
}
