// Package model checks the decision code against small models of all that lies round it, in every order
// of events within a bound on faults, and tells a broken law as a story. There are two worlds.
// A Scenario runs decide.Classify and decide.Membership on disks, a network and a backup store.
// A Roll, in the files named roll*, runs decide.Interpret, Decide and Round through upgrades and pauses.
// docs/contribute/model.md has the bounds and the gaps.
package model
