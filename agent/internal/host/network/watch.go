package network

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// quietTime is the least time between two wake-ups, so that a storm of events costs a few turns of the loop.
const quietTime = 200 * time.Millisecond

// The multicast groups of NETLINK_KOBJECT_UEVENT. udev repeats an event once it has made the device's symbolic links.
const kernelUevents, udevUevents = 1, 2

// Watch receives when an address, a link, a block device or the mount table may have changed, until ctx ends.
// Events are merged, and the channel is never closed. A source that cannot be opened, as in
// some containers, is left out: the caller's own retries cover it.
func Watch(ctx context.Context) <-chan struct{} {
	changed := make(chan struct{}, 1)
	var done [2]int
	if err := unix.Pipe2(done[:], unix.O_CLOEXEC); err != nil {
		return changed
	}
	context.AfterFunc(ctx, func() { _ = unix.Close(done[1]) })

	mounts, _ := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	routes := subscribe(unix.NETLINK_ROUTE, unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR)
	uevents := subscribe(unix.NETLINK_KOBJECT_UEVENT, kernelUevents|udevUevents)
	// poll skips the -1 of a source that failed to open.
	fds := []unix.PollFd{
		{Fd: int32(done[0]), Events: unix.POLLIN},
		{Fd: int32(mounts), Events: unix.POLLPRI},
		{Fd: int32(routes), Events: unix.POLLIN},
		{Fd: int32(uevents), Events: unix.POLLIN},
	}
	go func() {
		defer func() {
			for _, fd := range fds {
				_ = unix.Close(int(fd.Fd))
			}
		}()
		for ctx.Err() == nil {
			if _, err := unix.Poll(fds, -1); errors.Is(err, unix.EINTR) {
				continue
			} else if err != nil {
				return
			}
			mounted := fds[1].Revents != 0
			routed := drain(routes, func([]byte) bool { return true })
			plugged := drain(uevents, isBlockEvent)
			if mounted || routed || plugged {
				select {
				case changed <- struct{}{}:
				default:
				}
				time.Sleep(quietTime)
			}
		}
	}()
	return changed
}

// subscribe returns a non-blocking netlink socket, or -1.
func subscribe(protocol int, groups uint32) int {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return -1
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}

// drain reads every waiting message, and reports whether one mattered or some were lost.
func drain(fd int, matters func(message []byte) bool) (found bool) {
	var buffer [8192]byte
	for {
		n, err := unix.Read(fd, buffer[:])
		switch {
		case errors.Is(err, unix.ENOBUFS):
			found = true
		case err != nil || n == 0:
			return found
		case matters(buffer[:n]):
			found = true
		}
	}
}

func isBlockEvent(message []byte) bool {
	has := func(field string) bool { return bytes.Contains(message, []byte(field)) }
	// udev makes up a change event whenever a device that was open for writing is closed.
	// Waking on those would let a failing fsck trigger its own retry.
	madeUp := has("ACTION=change\x00") && has("SYNTH_UUID=")
	return has("SUBSYSTEM=block\x00") && !madeUp
}
