// Package diskguard keeps Pods' volumes from filling the disk that holds etcd and its backups.
//
// A volume is a folder without a size limit. So a server watches that disk, and once it is short, finds the volume that grows
// and holds it: its containers are killed, its Pods are deleted, and the Node takes no new ones until there is room again.
// Only the last two need the Kubernetes API.
package diskguard

import (
	"cmp"
	"maps"
	"slices"

	"quorate.dev/quorate/pkg/base/reserve"
)

// leastAllowance is what volumes may still grow by on a disk that something else has filled.
const leastAllowance = 16 << 20

// sizes holds the bytes in each volume, by its folder.
type sizes map[string]int64

// A baseline is the volumes as they were when they were last found not to be the cause of a shortage.
type baseline struct {
	sizes sizes
	free  int64
	// taken adds up each fall of the free space since. No volume can have grown by more, though one may have been moved in.
	taken int64
}

// allowance returns how much the volumes may have grown together. It shrinks with the margin, so no number of them uses that up.
func allowance(room reserve.Room) int64 {
	return max((room.Free-room.MinFree)/2, min(leastAllowance, room.Free/8))
}

// step returns by how much the free space may fall before the volumes are measured again.
func step(room reserve.Room) int64 {
	if room.Short() {
		return allowance(room) / 4
	}
	return room.Margin / 4
}

// A verdict is what follows from measuring the volumes.
type verdict struct {
	hold []string
	// cleared says that they are not the cause of any shortage, so that they may be counted from here.
	cleared bool
}

// judge compares the volumes that are not held with the baseline. began is the free space when their measuring began.
func judge(room reserve.Room, before baseline, now sizes, began int64) (v verdict) {
	growth := func(folder string) int64 { return max(0, now[folder]-before.sizes[folder]) }
	var total int64
	for folder := range now {
		total += growth(folder)
	}
	// Either there is room, or something else has taken most of it, such as an image or the backups.
	if !room.Short() || min(total, before.taken) < (before.free-began)/4 {
		return verdict{cleared: true}
	}
	fastestFirst := slices.SortedFunc(maps.Keys(now), func(a, b string) int { return cmp.Or(cmp.Compare(growth(b), growth(a)), cmp.Compare(a, b)) })
	for _, folder := range fastestFirst {
		if min(total, before.taken) <= allowance(room) {
			break
		}
		v.hold, total = append(v.hold, folder), total-growth(folder)
	}
	return v
}
