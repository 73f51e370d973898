package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// majorFaults counts the times that a process has waited for a mapped page to come from the disk.
func majorFaults(t *testing.T, pid int) int {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	must(t, err)
	_, fields, _ := strings.Cut(string(stat), ") ")
	count, err := strconv.Atoi(strings.Fields(fields)[9])
	must(t, err)
	return count
}

// evictDatabase does to a member's database what a shortage of memory would, and fails unless most of it has left the page cache.
func evictDatabase(t *testing.T, pid int, database string) error {
	t.Helper()
	file, err := os.Open(database)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	info, err := file.Stat()
	must(t, err)
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	must(t, err)
	var start, end int
	_, err = fmt.Sscanf(string(regexp.MustCompile(`(?m)^.*/snap/db$`).Find(maps)), "%x-%x", &start, &end)
	must(t, err)
	process, err := unix.PidfdOpen(pid, 0)
	must(t, err)
	defer func() { must(t, unix.Close(process)) }()
	span := unix.RemoteIovec{Base: uintptr(start), Len: min(end-start, int(info.Size()))}
	if _, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(process), uintptr(unsafe.Pointer(&span)), 1, unix.MADV_PAGEOUT, 0, 0); errno != 0 {
		t.Fatal("process_madvise: ", errno)
	}
	must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))

	mapped, err := unix.Mmap(int(file.Fd()), 0, span.Len, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(mapped)) }()
	cached := make([]byte, span.Len/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(span.Len), uintptr(unsafe.Pointer(&cached[0]))); errno != 0 {
		t.Fatal("mincore: ", errno)
	}
	if left := strings.Count(string(cached), "\x01"); left > len(cached)/10 {
		return fmt.Errorf("%d of %d pages are still cached", left, len(cached))
	}
	return nil
}

// writeLargeValues returns how many pages they take.
func writeLargeValues(c *lab.Cluster, count int) int {
	const size = 512 << 10
	for i := range count {
		c.Try("a large write", func(ctx context.Context) error {
			_, err := c.Client().Put(ctx, fmt.Sprint("/large/", i), strings.Repeat("x", size))
			return err
		})
	}
	return count * size / os.Getpagesize()
}

// etcd applies no write while it hashes, and would fetch each page with a read of its own.
func TestNoMemberHashesItsDatabaseFromTheDisk(t *testing.T) {
	t.Parallel()
	// A volume is a real filesystem, whatever the directory for temporary files is.
	c := lab.Up(t, lab.Options{Members: 3, Volumes: true, Config: steadyWithStore})
	pages := writeLargeValues(c, 24)
	c.WriteValue("the last write")
	waitCommitted(c, "the last write")
	a := c.Node("a")
	for _, n := range []*lab.Node{a, c.Node("b")} {
		pid := n.EtcdPIDs()[0]
		// An agent's own comparison may be under way, and lose its pages.
		c.Eventually(n.Name+" hashes from memory", func() error {
			before := majorFaults(t, pid)
			if err := evictDatabase(t, pid, n.Path(c.DataDir(), "member/snap/db")); err != nil {
				return err
			} else if result := a.Run("snapshot", "save"); result.Code != 0 {
				return errors.New(result.String())
			} else if faults := majorFaults(t, pid) - before; faults > pages/10 {
				return fmt.Errorf("etcd has waited for %d of %d pages", faults, pages)
			}
			return nil
		})
	}
}

func TestNoMemberDefragmentsItsDatabaseFromTheDisk(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true, Config: `clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 25165824}},
  backup: {store: "file:///store", every: 1h, stream: off}}]`})
	a := c.Node("a")
	agent := a.Start()
	c.WaitHealthy()
	// A snapshot would read the file too.
	a.WaitLog("saved a snapshot")

	// The agent must not begin before the pages are gone.
	agent.Signal(syscall.SIGSTOP)
	defer agent.Signal(syscall.SIGCONT)
	pages, pid := writeLargeValues(c, 16), a.EtcdPIDs()[0]
	fillToTheQuota(c)
	c.Try("the ballast is compacted away", func(ctx context.Context) error {
		_, err := c.Client().Compact(ctx, a.Revision(), clientv3.WithCompactPhysical())
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	c.Eventually("the database has left the memory", func() error {
		return evictDatabase(t, pid, a.Path(c.DataDir(), "member/snap/db"))
	})
	before := majorFaults(t, pid)
	agent.Signal(syscall.SIGCONT)

	a.WaitLog("msg=defragmented")
	if faults := majorFaults(t, pid) - before; faults > pages/2 {
		t.Errorf("etcd has waited for %d of %d pages", faults, pages)
	}
}
