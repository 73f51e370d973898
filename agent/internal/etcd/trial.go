package etcd

import "errors"

// ErrNoTrialRoom means that a trial run has failed because of the disk, and says nothing of the settings that were tried.
var ErrNoTrialRoom = errors.New("there is no room for a trial run of etcd")
