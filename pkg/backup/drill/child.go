package drill

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/watched"
)

// Command is the hidden command that calls Child.
const Command = "etcd-drill"

const (
	timeLimit    = 2 * time.Hour
	diskInterval = 200 * time.Millisecond
	lowest       = 19
)

// Child reads a Job, which may hold S3's keys, runs it, and writes how it went.
func Child(ctx context.Context, in io.Reader, out io.Writer) error {
	var j Job
	if err := json.NewDecoder(in).Decode(&j); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(j.run(ctx))
}

// inChild runs the job where it cannot take etcd's cores, memory or disk space.
func (j Job) inChild(ctx context.Context) (r rehearsal) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("it had not ended after %s", timeLimit))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for watched.Pause(ctx, diskInterval, nil) {
			if err := reserve.Check(j.Dir, j.Dir.DB(), 0); err != nil {
				stop(err)
			}
		}
	}()
	defer reserve.Borrow(j.Dir)()
	err := reserve.CheckCopies(j.Dir, j.Dir.DB(), reserve.ReplayCopies)
	if err == nil {
		r, err = j.spawn(ctx)
	}
	if err != nil {
		return rehearsal{Obstacle: cmp.Or(context.Cause(ctx), err).Error()}
	}
	return r
}

func (j Job) spawn(ctx context.Context) (r rehearsal, err error) {
	job, err := json.Marshal(j)
	if err != nil {
		return r, err
	}
	runtime.LockOSThread() // Pdeathsig comes when the thread that forked ends
	defer runtime.UnlockOSThread()
	var stdout, stderr bytes.Buffer
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Args[0], child.Stdin, child.Stdout, child.Stderr = "quorate", bytes.NewReader(job), &stdout, &stderr
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := child.Start(); err != nil {
		return r, err
	}
	_ = syscall.Setpriority(syscall.PRIO_PGRP, child.Process.Pid, lowest) // fails only once it has exited
	process.RankFirstForOOM(child.Process.Pid)
	if err := child.Wait(); err != nil {
		cause, _, _ := strings.Cut(stderr.String(), "\n")
		return r, errors.New(strings.TrimSpace(fmt.Sprintf("its process ended (%v) %s", err, cause)))
	}
	return r, json.Unmarshal(stdout.Bytes(), &r)
}
