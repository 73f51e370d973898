package need

import (
	"math/rand/v2"
	"net"
	"testing"
)

// Linux gives ports from 32768 up to any socket that asks for none, so one of those may go before its server starts.
const firstPort, ephemeralPorts = 20000, 32768

// Ports returns TCP ports for servers on loopback. No other test gets them, in any process, until this one ends.
func Ports(t testing.TB, count int) (ports []int) {
	t.Helper()
	loopback := net.IPv4(127, 0, 0, 1)
	for _, offset := range rand.Perm(ephemeralPorts - firstPort) {
		port := firstPort + offset
		// The UDP port of the same number is the lock.
		lock, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback, Port: port})
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback, Port: port})
		if err != nil {
			continue
		}
		_ = listener.Close()
		if ports = append(ports, port); len(ports) == count {
			return ports
		}
	}
	t.Fatalf("only %d of %d loopback ports are free", len(ports), count)
	return nil
}
