// Package bench times the agent against the floor: the same etcd, with the same TLS,
// started by a script that knows the answer. docs/reference/performance.md has the method and the figures.
package bench
