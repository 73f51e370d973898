// Package model checks the decision code against a small model of etcd, disks, a network
// and a backup store. It runs decide.Classify and decide.Decide themselves, in every order
// of events within a bound on faults, and tells a broken law as a story.
// docs/model.md has the bounds and the gaps.
package model
