package localpath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Route takes a host's results, and answers with its tasks. If there are none it waits for some, for less than WaitLimit.
var Route = serverapi.Route[Report, []Task]{Path: "/v1/agent/volumes", Access: model.NodePassword}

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
	// HasTrash is false for a host of v0.1, which erases a deleted volume at once, and takes any other Task for one to make a folder.
	HasTrash bool          `json:"hasTrash,omitempty"`
	Trash    []trash.Entry `json:"trash,omitempty"`
}

// A Task is a folder to make, unless it says otherwise.
type Task struct {
	Volume string `json:"volume"`
	Folder Folder `json:"folder"`
	// Delete moves the folder into the trash, where it is listed under Claim.
	Delete bool   `json:"delete,omitempty"`
	Claim  string `json:"claim,omitempty"`
	// Restore moves it out again.
	Restore bool `json:"restore,omitempty"`
	// Purge is the ID of an entry to erase from the trash.
	Purge string `json:"purge,omitempty"`
}

// A Result says how a Task went.
type Result struct {
	Task    Task   `json:"task"`
	Failure string `json:"failure,omitempty"`
	// Gone says that there was no folder to restore.
	Gone bool `json:"gone,omitempty"`
}

// Work carries out a host's tasks until ctx ends. Each can be done twice, so none is remembered across a restart.
func Work(ctx context.Context, report Report, ask func(context.Context, Report) ([]Task, error)) {
	bin := trash.Of(datadir.Dir(filepath.Dir(report.Default))) // Default is in the data dir
	for pause := time.Duration(0); watched.Pause(ctx, pause, nil); {
		report.HasTrash, report.Trash = true, reported(bin.List())
		tasks, err := ask(ctx, report)
		if pause, report.Results = 0, nil; err != nil { // others report servers that are away
			pause = retryInterval
		}
		for _, task := range tasks {
			result := Result{Task: task}
			if err := task.Do(ctx, bin); errors.Is(err, trash.ErrGone) {
				result.Gone = true
			} else if err != nil {
				result.Failure, pause = err.Error(), retryInterval
			}
			report.Results = append(report.Results, result)
		}
	}
}

// reported returns as many entries as a Report can hold: the newest, and those with files before those without.
func reported(entries []trash.Entry) []trash.Entry {
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b trash.Entry) int { return cmp.Compare(min(b.Size, 1), min(a.Size, 1)) })
	return entries[:min(len(entries), maxRecords)]
}

// Do carries the Task out, durably. No link leads it out of the root.
func (t Task) Do(ctx context.Context, bin trash.Trash) error {
	switch f := t.Folder; {
	case t.Purge != "":
		return bin.Purge(t.Purge)
	case !isRoot(f.Root) || !isBelow(f.Path) || trash.Holds(f.Path):
		return fmt.Errorf("%q is not a volume's folder inside %q", f.Path, f.Root)
	case t.Delete:
		return bin.Put(ctx, f.Root, f.Path, t.Volume, t.Claim)
	case t.Restore:
		return bin.Restore(f.Root, f.Path, t.Volume)
	}
	return cmp.Or(bin.Remember(t.Folder.Root), t.Folder.create())
}

func (f Folder) create() error {
	// Each volume is open to every user, as a Pod may run as any. The root keeps the host's own users out.
	if err := errors.Join(os.MkdirAll(filepath.Dir(f.Root), 0o755), ignoreExisting(os.Mkdir(f.Root, 0o700))); err != nil {
		return err
	}
	root, err := os.OpenRoot(f.Root)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := root.MkdirAll(f.Path, 0o700); err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(f.String()); err != nil || trash.Holds(target) {
		return cmp.Or(err, fmt.Errorf("a link leads %s to the folders of deleted volumes; remove that link", f))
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
