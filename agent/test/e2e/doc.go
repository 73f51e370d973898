// Package e2e tests the built binary with real etcd, on the machines of package lab.
package e2e
