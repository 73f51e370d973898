// Package program starts etcd binaries as children of the agent: to ask their version, to prove them, or to serve.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Self is this very program, even after its file was replaced or removed.
const Self = "/proc/self/exe"

const versionTimeout = 30 * time.Second

// Name is how messages call a program.
func Name(p etcd.Program) string {
	if p.Binary == "" {
		return "the built-in etcd"
	}
	return p.Binary
}

// Command prepares a program to run with args. The child inherits no ETCD_*
// variable, since etcd exits when a setting is given both ways, nor systemd's sockets.
func Command(root hostfs.Root, p etcd.Program, args ...string) *exec.Cmd {
	cmd := &exec.Cmd{Path: Self, Args: []string{"etcdboot"}}
	if p.Binary != "" {
		cmd.Path = root.Path(p.Binary)
		cmd.Args[0] = cmd.Path
	}
	if p.BuiltIn || p.Binary == "" {
		cmd.Args = append(cmd.Args, "etcd")
	}
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	for _, name := range []string{"TZ", "GOGC", "GOMAXPROCS", "GOMEMLIMIT"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return cmd
}

// Child is a started command, which dies with the agent.
type Child struct {
	// Output is the end of what it has printed.
	Output Tail

	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs a command from Command, which itself is left unstarted, and copies its output to logs.
func Start(cmd *exec.Cmd, logs ...io.Writer) (*Child, error) {
	return backoff.Retry(context.Background(), func() (*Child, error) {
		child := &Child{done: make(chan struct{})}
		output := io.MultiWriter(append([]io.Writer{&child.Output}, logs...)...)
		child.cmd = &exec.Cmd{Path: cmd.Path, Args: cmd.Args, Env: cmd.Env, Dir: cmp.Or(cmd.Dir, "/"), Stdout: output, Stderr: output, WaitDelay: time.Second}
		// In a group of its own, it gets a terminal's Ctrl-C from the agent, in order, and not directly.
		child.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
		started := make(chan error)
		go child.run(started)
		// A binary that was just copied is busy for as long as another fork holds the descriptor that wrote it.
		err := <-started
		if !errors.Is(err, syscall.ETXTBSY) {
			err = backoff.Permanent(err)
		}
		return child, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxTries(100))
}

func (c *Child) run(started chan<- error) {
	// The kernel sends Pdeathsig when the thread that forked ends, so that thread is held for the child's life.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := c.cmd.Start()
	if started <- err; err == nil {
		_ = c.cmd.Wait() // ProcessState says how it ended
		close(c.done)
	}
}

// PID is the child's process ID.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Done is closed once the child has exited and its output has been written.
func (c *Child) Done() <-chan struct{} { return c.done }

// Outcome says why and how the child ended. It may be called once Done is closed.
func (c *Child) Outcome() string {
	return fmt.Sprintf("%s (%s)", Complaint(c.Output.String()), c.cmd.ProcessState)
}

// Killed reports whether another has ended the child. It may be called once Done is closed.
func (c *Child) Killed() bool {
	signal := c.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal()
	return signal == syscall.SIGKILL || signal == syscall.SIGTERM
}

// Signal sends a signal, unless the child has exited.
func (c *Child) Signal(signal syscall.Signal) { _ = c.cmd.Process.Signal(signal) }

// kill ends the child and waits for it.
func (c *Child) kill() {
	c.Signal(syscall.SIGKILL)
	<-c.done
}

// UnderRoot returns the spec with the paths at which a child of this process sees its files.
func UnderRoot(root hostfs.Root, spec etcd.Spec) etcd.Spec {
	if root.IsHost() {
		return spec
	}
	for _, path := range []*string{
		&spec.DataDir,
		&spec.ClientTLS.CA, &spec.ClientTLS.Cert, &spec.ClientTLS.Key,
		&spec.PeerTLS.CA, &spec.PeerTLS.Cert, &spec.PeerTLS.Key,
		&spec.Proof.Client.CA, &spec.Proof.Client.Cert, &spec.Proof.Client.Key,
	} {
		if *path != "" {
			*path = root.Path(*path)
		}
	}
	spec.Program.Flags = maps.Clone(spec.Program.Flags)
	for _, name := range etcd.FileFlags {
		if value := spec.Program.Flags[name]; value != "" {
			spec.Program.Flags[name] = root.Path(value)
		}
	}
	return spec
}

// Binaries resolves and proves etcd binaries, for the runtimes that run one.
type Binaries struct {
	Root hostfs.Root

	mu       sync.Mutex
	versions map[fileIdentity]etcd.Version
}

// fileIdentity changes whenever a binary does.
type fileIdentity struct {
	path           string
	builtIn        bool
	inode          uint64
	size, modified int64
}

// Resolve asks a binary for its version, once for as long as its file stays the same.
func (b *Binaries) Resolve(ctx context.Context, p etcd.Program) (etcd.Version, error) {
	if p.Binary == "" {
		return etcd.BuiltInVersion(), nil
	}
	info, err := os.Stat(b.Root.Path(p.Binary))
	if err != nil {
		return etcd.Version{}, fmt.Errorf("no etcd binary: %w; install it, or correct etcd.binary", err)
	}
	identity := fileIdentity{p.Binary, p.BuiltIn, info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}

	b.mu.Lock()
	defer b.mu.Unlock()
	if v, ok := b.versions[identity]; ok {
		return v, nil
	}
	v, err := b.askVersion(ctx, p)
	if err != nil {
		return etcd.Version{}, fmt.Errorf("%s --version: %w; expected an etcd binary for this machine: correct etcd.binary", p.Binary, err)
	}
	if b.versions == nil {
		b.versions = map[fileIdentity]etcd.Version{}
	}
	b.versions[identity] = v
	return v, nil
}

func (b *Binaries) askVersion(ctx context.Context, p etcd.Program) (etcd.Version, error) {
	child, err := Start(Command(b.Root, p, "--version"))
	if err != nil {
		return etcd.Version{}, err
	}
	defer child.kill()
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	select {
	case <-ctx.Done():
		return etcd.Version{}, ctx.Err()
	case <-child.Done():
	}
	if !child.cmd.ProcessState.Success() {
		return etcd.Version{}, errors.New(child.Outcome())
	}
	return ParseVersionOutput(child.Output.String())
}

var versionLine = regexp.MustCompile(`(?m)^etcd Version: (\S+)`)

// ParseVersionOutput reads what "etcd --version" prints.
func ParseVersionOutput(output string) (etcd.Version, error) {
	match := versionLine.FindStringSubmatch(output)
	if match == nil {
		first, _, _ := strings.Cut(output, "\n")
		return etcd.Version{}, fmt.Errorf("it printed %.200q and no etcd version", first)
	}
	return etcd.ParseVersion(match[1])
}
