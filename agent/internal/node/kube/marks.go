package kube

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

const roleLabel = "node-role.kubernetes.io/control-plane"

// controlPlaneKeys are the prefixes of what kubeadm and Cluster API put on a control-plane Node.
var controlPlaneKeys = []string{
	"node-role.kubernetes.io/",
	"node.kubernetes.io/exclude-from-external-load-balancers",
	"kubeadm.alpha.kubernetes.io/",
	"cluster.x-k8s.io/cluster-name",
	"cluster.x-k8s.io/cluster-namespace",
	"cluster.x-k8s.io/machine",
	"cluster.x-k8s.io/owner-",
}

// marks are labels, annotations and taints.
type marks struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Taints      []corev1.Taint    `json:"taints,omitempty"`
}

// configuredMarks are those that the Node must always carry. The configuration has checked the form of a taint.
func configuredMarks(k config.Kubernetes) marks {
	m := marks{Labels: map[string]string{roleLabel: ""}, Annotations: k.Annotations}
	maps.Copy(m.Labels, k.Labels)
	for _, text := range k.Taints {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		m.Taints = append(m.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return m
}

// controlPlaneMarks are those of n's marks that are worth remembering.
func controlPlaneMarks(n node) marks {
	foreign := func(key, _ string) bool {
		return !slices.ContainsFunc(controlPlaneKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	}
	m := marks{maps.Clone(n.Metadata.Labels), maps.Clone(n.Metadata.Annotations), slices.Clone(n.Spec.Taints)}
	maps.DeleteFunc(m.Labels, foreign)
	maps.DeleteFunc(m.Annotations, foreign)
	m.Taints = slices.DeleteFunc(m.Taints, func(t corev1.Taint) bool { return foreign(t.Key, t.Value) })
	return m
}

// applyTo adds the marks to n and names those that it changed.
// A key that n already has keeps its value, unless overwrite is set.
func (m marks) applyTo(n *node, overwrite bool) (changed []string) {
	merge := func(kind string, into *map[string]string, from map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(from)) {
			if value, found := (*into)[key]; found && (!overwrite || value == from[key]) {
				continue
			}
			if *into == nil {
				*into = map[string]string{}
			}
			(*into)[key] = from[key]
			changed = append(changed, kind+" "+key)
		}
	}
	merge("label", &n.Metadata.Labels, m.Labels)
	merge("annotation", &n.Metadata.Annotations, m.Annotations)
	for _, taint := range m.Taints {
		switch i := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); {
		case i < 0:
			n.Spec.Taints = append(n.Spec.Taints, taint)
		case overwrite && n.Spec.Taints[i].Value != taint.Value:
			n.Spec.Taints[i] = taint
		default:
			continue
		}
		changed = append(changed, "taint "+taint.Key)
	}
	return changed
}
