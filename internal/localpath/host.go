package localpath

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// Route takes a host's results, and answers with its tasks. If there are none it waits for some, for less than WaitLimit.
var Route = serverapi.Route[Report, []Task]{Path: "/v1/agent/volumes", Access: serverapi.NodePassword}

const (
	// WaitLimit bounds a call of Route.
	WaitLimit = 18 * time.Second
	// retryInterval is how soon a host tries again after a task or a call has failed.
	retryInterval = 3 * time.Second
)

// A Report is what a host tells a server.
type Report struct {
	// Configured is its --default-local-storage-path, if any, and Default the folder in its data dir.
	Configured string   `json:"configured,omitempty"`
	Default    string   `json:"default"`
	Results    []Result `json:"results,omitempty"`
}

// A Task is a folder to make or to delete.
type Task struct {
	Volume string `json:"volume"`
	Folder Folder `json:"folder"`
	Delete bool   `json:"delete,omitempty"`
}

// A Result says how a Task went.
type Result struct {
	Task    Task   `json:"task"`
	Failure string `json:"failure,omitempty"`
}

// Work carries out a host's tasks until ctx ends. Each can be done twice, so nothing is kept across a restart.
func Work(ctx context.Context, report Report, ask func(context.Context, Report) ([]Task, error)) {
	for pause := time.Duration(0); watched.Pause(ctx, pause, nil); {
		tasks, err := ask(ctx, report)
		if pause, report.Results = 0, nil; err != nil { // others report servers that are away
			pause = retryInterval
		}
		for _, task := range tasks {
			result := Result{Task: task}
			if err := task.Do(); err != nil {
				result.Failure, pause = err.Error(), retryInterval
			} else if task.Delete {
				logrus.Infof("Deleted %s, the folder of volume %s", task.Folder, task.Volume)
			}
			report.Results = append(report.Results, result)
		}
	}
}

// Do makes or deletes the folder, durably. No link leads it out of the root.
func (t Task) Do() error {
	f := t.Folder
	if !isRoot(f.Root) || !isBelow(f.Path) {
		return fmt.Errorf("%q is not a folder inside %q", f.Path, f.Root)
	}
	if !t.Delete {
		// Each volume is open to every user, as a Pod may run as any. The root keeps the host's own users out.
		if err := errors.Join(os.MkdirAll(filepath.Dir(f.Root), 0o755), ignoreExisting(os.Mkdir(f.Root, 0o700))); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(f.Root)
	if t.Delete && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if t.Delete {
		return root.RemoveAll(f.Path)
	}
	if err := root.MkdirAll(f.Path, 0o700); err != nil {
		return err
	}
	// A folder that has been used keeps the mode that fsGroup or its owner gave it.
	if entries, err := fs.ReadDir(root.FS(), f.Path); err != nil || len(entries) > 0 {
		return err
	}
	if err := root.Chmod(f.Path, 0o777); err != nil {
		return err
	}
	folder, err := root.Open(f.Path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func ignoreExisting(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
