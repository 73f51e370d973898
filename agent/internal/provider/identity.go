package provider

import (
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

// The agent's own instance tags.
const (
	RoleTag   = "etcdboot:role"
	MemberTag = "etcdboot:member"
)

// Identity is what the platform says about this machine. Any field may be empty.
type Identity struct {
	// Platform is never auto.
	Platform   config.Platform
	InstanceID string
	Hostname   string
	Region     string
	Zone       string
	Tags       map[string]string
	// TagsErr says why the tags are unknown, and how to get past that.
	// It is nil if they were read, or the platform has none.
	TagsErr error
}

// Role says whether this machine is meant to run etcd.
type Role string

// The roles.
const (
	// RoleEtcd is a machine whose tags say that it runs etcd.
	RoleEtcd Role = "etcd"
	// RoleOther is a machine whose tags give it some other job.
	RoleOther Role = "other"
	// RoleUnset is a machine with no role tag: it runs etcd if it is a member.
	RoleUnset Role = "unset"
	// RoleUnknown is a machine whose tags could not be read.
	RoleUnknown Role = "unknown"
)

// Role reads the agent's own role tag, or else those of kube-aws and kops.
func (id Identity) Role() Role {
	if id.TagsErr != nil {
		return RoleUnknown
	}
	for _, key := range []string{RoleTag, "kube-aws:role"} {
		if value := strings.TrimSpace(id.Tags[key]); value != "" {
			// kube-aws gives etcd its own machines, so its "controller" is another role.
			return roleOf(strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' }))
		}
	}
	var kops []string
	for key := range id.Tags {
		if role, ok := strings.CutPrefix(key, "k8s.io/role/"); ok {
			kops = append(kops, role)
		}
	}
	if len(kops) == 0 {
		return RoleUnset
	}
	return roleOf(kops)
}

func roleOf(names []string) Role {
	for _, name := range names {
		switch strings.ToLower(name) {
		case "etcd", "control-plane", "master":
			return RoleEtcd
		}
	}
	return RoleOther
}

// Member is the member name that the machine's tags give, or "".
func (id Identity) Member() string { return strings.TrimSpace(id.Tags[MemberTag]) }
