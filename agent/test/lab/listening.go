package lab

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Listens reports whether anything on the node listens on one of these IPv4 ports. It makes no connection, so it can be asked often.
func (n *Node) Listens(ports ...int) bool {
	if n.boot == nil {
		return false
	}
	table, err := os.Open(n.boot.proc("net", "tcp"))
	if err != nil {
		return false
	}
	defer func() { _ = table.Close() }()
	const listening = "0A"
	lines := bufio.NewScanner(table)
	// The kernel lists listeners first. A small buffer spares it the search for the rest.
	lines.Buffer(make([]byte, 256), 256)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 || fields[3] != listening {
			break
		}
		if slices.ContainsFunc(ports, func(port int) bool { return strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) }) {
			return true
		}
	}
	return false
}
