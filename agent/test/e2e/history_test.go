package e2e

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// registerOp is a read or a write of one key, with the value read or written. Written values are unique.
type registerOp struct {
	key, value string
	write      bool
}

// never is the return time of a write whose outcome is unknown.
const never = math.MaxInt64

var registerModel = porcupine.Model{
	Partition: func(operations []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, o := range operations {
			key := o.Input.(registerOp).key
			byKey[key] = append(byKey[key], o)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		op := input.(registerOp)
		return op.write || op.value == state, op.value
	},
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

// history records what clients of every member were told.
type history struct {
	began   time.Time
	stop    func()
	mutex   sync.Mutex
	entries []porcupine.Operation
	// clusters are the IDs of all clusters that answered.
	clusters map[uint64]bool
}

func newHistory() *history {
	return &history{began: time.Now(), stop: func() {}, clusters: map[uint64]bool{}}
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

// start runs one client for each member until stop is called.
func (h *history) start(c *lab.Cluster) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	for id, n := range c.Others() {
		client := c.Client(n)
		clients.Go(func() {
			for ctx.Err() == nil {
				h.operate(ctx, id, client)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	h.stop = func() {
		cancel()
		clients.Wait()
	}
}

func (h *history) operate(ctx context.Context, id int, client *clientv3.Client) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	entry := porcupine.Operation{ClientId: id, Call: h.now(), Return: never}
	op := registerOp{key: fmt.Sprint("/register/", rand.IntN(4)), write: rand.IntN(2) == 0}
	var cluster uint64
	if op.write {
		op.value = fmt.Sprint(id, "-", entry.Call)
		if response, err := client.Put(ctx, op.key, op.value); err == nil {
			entry.Return, cluster = h.now(), response.Header.ClusterId
		}
	} else {
		response, err := client.Get(ctx, op.key)
		if err != nil {
			return
		}
		entry.Return, cluster = h.now(), response.Header.ClusterId
		for _, pair := range response.Kvs {
			op.value = string(pair.Value)
		}
	}
	entry.Input = op
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.entries = append(h.entries, entry)
	if entry.Return != never {
		h.clusters[cluster] = true
	}
}

// linearizable leaves out the unanswered writes that nobody read: each could come last, and only slows the search.
func linearizable(entries []porcupine.Operation) (porcupine.CheckResult, porcupine.LinearizationInfo) {
	read := map[string]bool{}
	for _, entry := range entries {
		if op := entry.Input.(registerOp); !op.write {
			read[op.value] = true
		}
	}
	entries = slices.DeleteFunc(slices.Clone(entries), func(entry porcupine.Operation) bool {
		return entry.Return == never && !read[entry.Input.(registerOp).value]
	})
	return porcupine.CheckOperationsVerbose(registerModel, entries, 5*lab.Patience)
}

func (h *history) expectLinearizable(t *testing.T) {
	t.Helper()
	if result, info := linearizable(h.entries); result != porcupine.Ok {
		picture := filepath.Join(need.CacheDir(t), "history.html")
		t.Fatalf("porcupine says %s; see %s (%v)", result, picture, porcupine.VisualizePath(registerModel, info, picture))
	}
}

func TestHistoryCheckCatchesALostWrite(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		secondWriteReturns int64
		read               string
		want               porcupine.CheckResult
	}{
		{4, "new", porcupine.Ok},
		{4, "old", porcupine.Illegal},
		{4, "", porcupine.Illegal},
		{never, "old", porcupine.Ok},
		{never, "new", porcupine.Ok},
	} {
		got, _ := linearizable([]porcupine.Operation{
			{Input: registerOp{"k", "old", true}, Call: 1, Return: 2},
			{Input: registerOp{"k", "new", true}, Call: 3, Return: tc.secondWriteReturns},
			{Input: registerOp{"k", tc.read, false}, Call: 5, Return: 6},
		})
		if got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}
