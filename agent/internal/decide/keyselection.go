package decide

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	// DefaultRegistry is kube-apiserver's --etcd-prefix unless it is given another.
	DefaultRegistry = "/registry"
	// agentKeys are locks and tombstones, which are true only of their moment.
	agentKeys = "/etcdboot/"
)

// KeySelection is the keys that an operator wants back.
type KeySelection struct {
	Prefixes []string
	// Namespaces are Kubernetes's, with all their objects. Registry is its API server's --etcd-prefix.
	Namespaces []string
	Registry   string
}

// Check says what is wrong with a selection, or nil.
func (s KeySelection) Check() error {
	if len(s.Prefixes)+len(s.Namespaces) == 0 {
		return errors.New("say which keys to bring back, with --prefix or --namespace")
	}
	for _, prefix := range s.Prefixes {
		if prefix == "" {
			return errors.New("--prefix is empty; give the start of the keys, such as /app/")
		} else if strings.HasPrefix(prefix, agentKeys) {
			return fmt.Errorf("the keys under %s are the agent's own, and are never restored; 'etcdboot snapshot get' shows them", agentKeys)
		}
	}
	for _, name := range s.Namespaces {
		if !regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`).MatchString(name) {
			return fmt.Errorf("--namespace %q is not the name of a Kubernetes namespace; give one for each --namespace", name)
		}
	}
	return nil
}

// Has reports whether a key is selected. The agent's own never are.
func (s KeySelection) Has(key string) bool {
	if strings.HasPrefix(key, agentKeys) {
		return false
	}
	return slices.ContainsFunc(s.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) ||
		len(s.Namespaces) > 0 && slices.Contains(s.Namespaces, s.namespaceOf(key))
}

// NamespaceKey holds the Namespace object itself.
func (s KeySelection) NamespaceKey(name string) string { return s.registry() + "namespaces/" + name }

// IsObject reports whether a key is among the API server's.
func (s KeySelection) IsObject(key string) bool { return strings.HasPrefix(key, s.registry()) }

// registry has the slashes that the API server adds.
func (s KeySelection) registry() string {
	return strings.TrimSuffix("/"+strings.Trim(s.Registry, "/"), "/") + "/"
}

// namespaceOf follows the API server's layout, in which no part holds a slash:
//
//	namespaces/NAMESPACE
//	RESOURCE/[NAMESPACE/]NAME                  built in; a resource has no dot
//	services/specs|endpoints/NAMESPACE/NAME
//	GROUP/RESOURCE/[NAMESPACE/]NAME            custom; a group has a dot
func (s KeySelection) namespaceOf(key string) string {
	rest, inside := strings.CutPrefix(key, s.registry())
	if !inside {
		return ""
	}
	parts := strings.Split(rest, "/")
	switch grouped := parts[0] == "services" || strings.Contains(parts[0], "."); {
	case len(parts) == 2 && parts[0] == "namespaces", len(parts) == 3 && !grouped:
		return parts[1]
	case len(parts) == 4 && grouped:
		return parts[2]
	}
	return ""
}
