package takeover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// copyTimeout is for a whole folder of volumes.
const copyTimeout = 24 * time.Hour

// packaged are the manifests that K3s writes by itself.
var packaged = []string{"ccm.yaml", "coredns.yaml", "local-storage.yaml", "metrics-server", "rolebindings.yaml", "runtimes.yaml", "traefik.yaml"}

// volumeSource is where this host's volumes can be read.
func (p *plan) volumeSource() string {
	if rest, inside := strings.CutPrefix(p.origin.VolumesFrom, p.home+"/"); inside {
		return p.k3sFile(rest)
	}
	return p.origin.VolumesFrom
}

// planFiles lists what is copied, and points the settings to the copies.
func (p *plan) planFiles() {
	etc := ownEtc
	if p.NoInstall {
		etc = p.dir.Path("from-k3s", "etc")
	}
	for _, m := range p.settings.relocate(move{k3sEtc, etc}, move{p.home, p.dir.Path("from-k3s")}) {
		if datadir.Exists(m.from) {
			p.copies = append(p.copies, m)
			p.keep("%s, as %s.", m.from, m.to)
			if text, _ := limited.ReadFile(m.from, limited.MaxText); strings.Contains(string(text), k3sEtc+"/") || strings.Contains(string(text), p.home+"/") {
				p.needs = append(p.needs, m.to)
				p.change("%s names files in K3s's folders, which k3s-uninstall.sh deletes. Move them, and correct the copy, before you run that.", m.from)
			}
		}
	}
	disabled := settingsOf(p.given)["disable"]
	manifests := p.copyEach(p.k3sFile("server", "manifests"), p.dir.Manifests(), func(name string) bool {
		return !slices.Contains(packaged, name) && !slices.Contains(disabled, strings.TrimSuffix(name, filepath.Ext(name)))
	})
	if len(manifests) > 0 {
		p.keep("Your manifests: %s.", listing.Short(manifests))
	}
	all := func(string) bool { return true }
	p.copyEach(p.k3sFile("server", "static"), p.dir.Static(), all)
	p.copyEach(p.k3sFile("agent", "pod-manifests"), p.dir.Agent("pod-manifests"), all)
	p.copyEach(p.k3sFile("agent", "images"), p.dir.Agent("images"), func(name string) bool { return filepath.Ext(name) != ".txt" })
	if templates, _ := filepath.Glob(p.k3sFile("agent", "etc", "containerd", "*.tmpl")); len(templates) > 0 {
		p.change("%s has no effect. For a containerd of your own, give --container-runtime-endpoint.", templates[0])
	}
	p.judgeRoom()
}

func (p *plan) copyEach(from, to string, wanted func(name string) bool) (names []string) {
	entries, err := os.ReadDir(from)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.block("%v; run this as root, or on a copy.", err)
	}
	for _, e := range entries {
		if wanted(e.Name()) {
			names, p.copies = append(names, e.Name()), append(p.copies, move{filepath.Join(from, e.Name()), filepath.Join(to, e.Name())})
		}
	}
	return names
}

// volumes are listed afresh once K3s has stopped, as it may have made more.
func (p *plan) volumes() (moves []move, err error) {
	if p.files == "" || p.origin.VolumesTo == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(p.volumeSource())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if e.Name() != lostFound {
			moves = append(moves, move{filepath.Join(p.volumeSource(), e.Name()), filepath.Join(p.origin.VolumesTo, e.Name())})
		}
	}
	return moves, err
}

// judgeRoom adds up what each disk has to take.
func (p *plan) judgeRoom() {
	// headroom is for etcd's log, and the programs that a node unpacks.
	const headroom = 256 << 20
	volumes, err := p.volumes()
	p.blockOn(err)
	needs := map[string]uint64{string(p.dir): sizeOf(p.copies) + headroom}
	if p.store != nil && p.store.Kind != datastore.Snapshot {
		needs[string(p.dir)] += 3 * sizeOf([]move{{from: p.k3sFile("server", "db", "state.db")}, {from: p.k3sFile("server", "db", "etcd", "member", "snap", "db")}})
	}
	if size := sizeOf(volumes); len(volumes) > 0 {
		p.keep("This host's volumes, which hold %s.", humanize.IBytes(size))
		if diskOf(p.origin.VolumesTo).Fsid == diskOf(string(p.dir)).Fsid {
			needs[string(p.dir)] += size
		} else {
			needs[p.origin.VolumesTo] = size
		}
		if !strings.HasPrefix(p.origin.VolumesTo, string(p.dir)+"/") && p.origin.VolumesTo != p.resumed.Volumes && firstFile(p.origin.VolumesTo) != "" {
			p.block("The volumes go to %s, which is not empty. Move what is there away.", p.origin.VolumesTo)
		}
	}
	for path, need := range needs {
		disk := diskOf(path)
		free := disk.Bavail * uint64(disk.Bsize)
		if p.resumed.Format != 0 { // what a run that was killed has written goes first
			free += sizeOf([]move{{from: path}})
			if left := p.resumed.Volumes; len(needs) == 1 && left != "" && !strings.HasPrefix(left, path+"/") {
				free += sizeOf([]move{{from: left}})
			}
		}
		if free < need {
			p.block("%s needs %s, and its disk has %s free. Make room, or choose another disk with --data-dir or --default-local-storage-path.",
				path, humanize.IBytes(need), humanize.IBytes(free))
		}
	}
}

// diskOf returns the file system that holds, or would hold, a path.
func diskOf(path string) (disk unix.Statfs_t) {
	for unix.Statfs(path, &disk) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return disk
}

// sizeOf passes over what cannot be read, which the copy reports.
func sizeOf(moves []move) (size uint64) {
	for _, m := range moves {
		_ = filepath.WalkDir(m.from, func(path string, _ fs.DirEntry, _ error) error {
			if stat := new(unix.Stat_t); unix.Lstat(path, stat) == nil {
				size += uint64(stat.Blocks) * 512
			}
			return nil
		})
	}
	return size
}

const lostFound = "lost+found"

// firstFile returns some file in or below a folder, or "".
func firstFile(folder string) (found string) {
	_ = filepath.WalkDir(folder+"/", func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			found = path
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// copyAll leaves it to cp to keep owners, attributes, holes and hard links. Links to manifests and settings are followed, as they may lead into K3s's folders.
func copyAll(ctx context.Context, moves []move, flags ...string) error {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	for _, m := range moves {
		if err := os.MkdirAll(filepath.Dir(m.to), 0o700); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "cp", slices.Concat([]string{"-aT"}, flags, []string{"--", m.from, m.to})...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if _, err := output(cmd); err != nil {
			return err
		}
	}
	return nil
}

// syncDisk makes all that has been written to a folder's file system durable.
func syncDisk(folder string) error {
	file, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}

// empty deletes what is in a folder, which may be a mount point.
func empty(folder string, last string) error {
	entries, err := os.ReadDir(folder)
	for _, e := range entries {
		if path := filepath.Join(folder, e.Name()); e.Name() != lostFound && path != last {
			if failure := os.RemoveAll(path); firstFile(path) != "" || !e.IsDir() {
				err = errors.Join(err, failure)
			}
		}
	}
	if err == nil && last != "" {
		return datadir.Remove(last)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func withRemedyForSpace(err error, remedy string) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("a disk is full (%w); %s", err, remedy)
	}
	return err
}
