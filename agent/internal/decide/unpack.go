package decide

import "math"

// leftToHost stays free where no etcd needs more. It is less than roomToStart, so that a restore that Fits can be unpacked.
const leftToHost = 64 << 20

// SpareToUnpack is how much a file of unknown size may take for a while. It never fills a filesystem, even one without etcd.
func (r Room) SpareToUnpack() int64 {
	if r.Total == 0 && len(r.Tenants) == 0 {
		// Some filesystems do not say how large they are.
		return math.MaxInt64
	}
	return max(0, r.Free-max(r.Reserve(Replaced), min(r.Total/20, leftToHost)))
}
