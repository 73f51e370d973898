package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// container is what the kubelet asks of the runtime.
type container struct {
	Pod, Image          string
	Argv, Env           []string
	Mounts              []mount
	HostPID, Privileged bool
	Grace               time.Duration
}

// prepare fails for as long as the real kubelet would wait: for an image, or for a host path.
func prepare(settings Settings, pod corev1.Pod, spec corev1.Container) (container, error) {
	c := container{Pod: pod.Name, Image: spec.Image, HostPID: pod.Spec.HostPID, Grace: settings.Grace}
	if s := spec.SecurityContext; s != nil && s.Privileged != nil {
		c.Privileged = *s.Privileged
	}
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		c.Grace = time.Duration(*seconds) * time.Second
	}
	if len(spec.Command) == 0 {
		return c, errors.New("the lab's images have no entry point")
	}
	if _, err := os.Stat(ImageDir(spec.Image)); err != nil {
		return c, fmt.Errorf("there is no image %s", spec.Image)
	}
	own := map[string]string{}
	for _, variable := range spec.Env {
		own[variable.Name] = expand(variable.Value, own)
	}
	for _, argument := range slices.Concat(spec.Command, spec.Args) {
		c.Argv = append(c.Argv, expand(argument, own))
	}
	env := map[string]string{"PATH": imagePath, "HOME": "/root"}
	for _, variable := range settings.Env {
		if name, value, _ := strings.Cut(variable, "="); value != "" {
			env[name] = value
		}
	}
	maps.Copy(env, own)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		c.Env = append(c.Env, name+"="+env[name])
	}
	var err error
	c.Mounts, err = mountsOf(pod, spec)
	return c, err
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) if there is such a variable, and $$ with $.
func expand(text string, variables map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, known := variables[match[2:len(match)-1]]; known {
			return value
		}
		return match
	})
}

func mountsOf(pod corev1.Pod, spec corev1.Container) ([]mount, error) {
	mounts := []mount{{Source: "/sys", Target: "/sys"}}
	for _, m := range spec.VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i < 0 {
			return nil, fmt.Errorf("there is no volume %s", m.Name)
		}
		if m.MountPropagation != nil && *m.MountPropagation != corev1.MountPropagationNone {
			return nil, errors.New("the lab has no mount propagation")
		}
		volume := pod.Spec.Volumes[i]
		source, err := sourceOf(pod.Name, volume)
		if err != nil {
			return nil, fmt.Errorf("volume %s: %w", m.Name, err)
		}
		mounts = append(mounts, mount{path.Join(source, m.SubPath), path.Clean(m.MountPath), m.ReadOnly || volume.Image != nil})
	}
	for _, file := range []string{"/etc/hosts", "/etc/resolv.conf"} {
		if slices.ContainsFunc(mounts, func(m mount) bool { return m.Target == file }) {
			continue
		}
		own := path.Join(podDir(pod.Name), "etc-"+path.Base(file))
		data, err := os.ReadFile(file)
		if err := errors.Join(err, os.WriteFile(own, data, 0o644)); err != nil {
			return nil, err
		}
		mounts = append(mounts, mount{Source: own, Target: file})
	}
	slices.SortStableFunc(mounts, func(a, b mount) int { return strings.Count(a.Target, "/") - strings.Count(b.Target, "/") })
	return mounts, nil
}

func sourceOf(pod string, v corev1.Volume) (string, error) {
	switch {
	case v.Image != nil:
		_, err := os.Stat(ImageDir(v.Image.Reference))
		return ImageDir(v.Image.Reference), err
	case v.EmptyDir != nil:
		dir := path.Join(podDir(pod), "volumes", v.Name)
		return dir, os.MkdirAll(dir, 0o777)
	case v.HostPath == nil:
		return "", errors.New("the lab has no such kind of volume")
	}
	source, kind := v.HostPath.Path, corev1.HostPathUnset
	if v.HostPath.Type != nil {
		kind = *v.HostPath.Type
	}
	info, err := os.Stat(source)
	wantsDir := kind == corev1.HostPathDirectory || kind == corev1.HostPathDirectoryOrCreate
	switch {
	case err == nil && kind != corev1.HostPathUnset && info.IsDir() != wantsDir:
		err = fmt.Errorf("%s is not a %s", source, kind)
	case err != nil && kind == corev1.HostPathFileOrCreate:
		err = touch(source)
	case err != nil && (kind == corev1.HostPathDirectoryOrCreate || kind == corev1.HostPathUnset):
		err = os.MkdirAll(source, 0o755)
	}
	return source, err
}
