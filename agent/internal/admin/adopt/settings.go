package adopt

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// environment is variables by name.
type environment map[string]string

// readFile adds the assignments of a systemd EnvironmentFile.
func (e environment) readFile(root hostfs.Root, hostPath string) error {
	data, err := os.ReadFile(root.Path(hostPath))
	if err != nil {
		return err
	}
	for line := range strings.Lines(joinContinuations(string(data))) {
		e.assign(strings.TrimPrefix(strings.TrimSpace(line), "export "))
	}
	return nil
}

func joinContinuations(text string) string {
	return strings.NewReplacer("\ufeff", "", "\\\r\n", "", "\\\n", "").Replace(text)
}

func (e environment) assign(assignment string) {
	if name, value, ok := strings.Cut(assignment, "="); ok && !strings.ContainsAny(name, "#;") {
		e[strings.TrimSpace(name)] = unquote(strings.TrimSpace(value))
	}
}

func unquote(text string) string {
	if len(text) >= 2 && text[0] == text[len(text)-1] && strings.ContainsAny(text[:1], `"'`) {
		return text[1 : len(text)-1]
	}
	return text
}

// setEnvironment takes the variables that etcd reads. As flags, the others would keep it from starting.
func (m *oldMember) setEnvironment(e environment) {
	known := flag.NewFlagSet("etcd", flag.ContinueOnError)
	embed.NewConfig().AddFlags(known)
	for _, variable := range slices.Sorted(maps.Keys(e)) {
		rest, ok := strings.CutPrefix(variable, "ETCD_")
		if !ok || e[variable] == "" {
			continue
		}
		name := strings.ReplaceAll(strings.ToLower(rest), "_", "-")
		if known.Lookup(name) != nil || etcd.OwnedFlag(name) || etcd.RemovedFlag(name, etcd.BuiltInVersion()) || strings.HasPrefix(name, "experimental-") {
			m.flags[name] = e[variable]
		} else {
			m.note(variable + " is not one of etcd's settings, and is not carried over")
		}
	}
}

// parseArguments reads --name=value, --name value and --name.
func parseArguments(words []string) map[string]string {
	flags := map[string]string{}
	for i, word := range words {
		if !strings.HasPrefix(word, "-") {
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if !hasValue {
			if value = "true"; i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		flags[name] = unquote(value)
	}
	return flags
}

// pod is the one container of a static pod that runs etcd or its manager.
type pod struct {
	corev1.Container
	volumes []corev1.Volume
}

func readPod(root hostfs.Root, manifest string) (pod, error) {
	data, err := os.ReadFile(root.Path(manifest))
	if err != nil {
		return pod{}, err
	}
	var parsed corev1.Pod
	if err := yaml.Unmarshal(data, &parsed); err != nil {
		return pod{}, fmt.Errorf("%s is not a pod manifest: %w", manifest, err)
	}
	for _, c := range parsed.Spec.Containers {
		if c.Name == "etcd" || c.Name == "etcd-container" || c.Name == "etcd-manager" {
			return pod{c, parsed.Spec.Volumes}, nil
		}
	}
	return pod{}, fmt.Errorf("%s has no container named etcd, etcd-container or etcd-manager", manifest)
}

// arguments are those of the program, also where kops wraps it in `sh -c "...; exec PROGRAM ARGUMENTS > LOG"`.
func (p pod) arguments() map[string]string {
	words := slices.Concat(p.Command, p.Args)
	if len(words) == 3 && words[1] == "-c" {
		script := words[2]
		if _, after, ok := strings.Cut(script, "exec "); ok {
			script = after
		}
		words = strings.Fields(script)
		if end := slices.IndexFunc(words, func(w string) bool { return strings.ContainsAny(w, ">|") }); end >= 0 {
			words = words[:end]
		}
	}
	return parseArguments(words)
}

func (p pod) environment() environment {
	e := environment{}
	for _, variable := range p.Env {
		e[variable.Name] = variable.Value
	}
	return e
}

// hostPath finds what the container sees at a path, through the deepest mount above it.
func (p pod) hostPath(inside string) (found string, ok bool) {
	deepest := -1
	for _, mount := range p.VolumeMounts {
		at := strings.TrimSuffix(path.Clean(mount.MountPath), "/")
		rest, under := strings.CutPrefix(path.Clean(inside)+"/", at+"/")
		i := slices.IndexFunc(p.volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
		if under && i >= 0 && len(at) > deepest {
			deepest, found = len(at), path.Join(p.volumes[i].HostPath.Path, mount.SubPath, rest)
		}
	}
	return found, deepest >= 0
}

// memberFromPod reads a static pod that runs etcd itself.
func memberFromPod(root hostfs.Root, cluster, manifest string) (*oldMember, error) {
	p, err := readPod(root, manifest)
	if err != nil {
		return nil, err
	}
	m := &oldMember{cluster: cluster, flags: map[string]string{}, image: p.Image}
	m.version, _ = etcd.ImageVersion(p.Image)
	m.setEnvironment(p.environment())
	maps.Copy(m.flags, p.arguments())
	for name, value := range m.flags {
		if value != "" && (strings.HasSuffix(name, "-file") || strings.HasSuffix(name, "-dir")) {
			var ok bool
			if m.flags[name], ok = p.hostPath(value); !ok {
				return nil, fmt.Errorf("%s: --%s=%s is on no hostPath volume; write the configuration by hand", manifest, name, value)
			}
		}
	}
	return m, nil
}

// readUnit returns the environment and command line of a service, with its drop-ins and environment files.
func readUnit(root hostfs.Root, unit string) (e environment, command []string, err error) {
	var files []string
	for _, dir := range []string{"/run/systemd/system", unitDir} {
		dropIns, err := glob(root, path.Join(dir, unit+".d"), "*.conf")
		if err != nil {
			return nil, nil, err
		}
		files = append(files, dropIns...)
	}
	slices.SortStableFunc(files, func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) })
	e = environment{}
	var environmentFiles []string
	for _, file := range append([]string{path.Join(unitDir, unit)}, files...) {
		data, err := os.ReadFile(root.Path(file))
		if err != nil && !os.IsNotExist(err) {
			return nil, nil, err
		}
		for line := range strings.Lines(joinContinuations(string(data))) {
			switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
			case "Environment":
				for assignment := range strings.FieldsSeq(value) {
					e.assign(strings.Trim(assignment, `"`))
				}
			case "EnvironmentFile":
				environmentFiles = append(environmentFiles, strings.TrimPrefix(value, "-"))
			case "ExecStart":
				command = strings.Fields(value)
			}
		}
	}
	for _, file := range environmentFiles {
		if err := e.readFile(root, file); file != "" && err != nil && !os.IsNotExist(err) {
			return nil, nil, err
		}
	}
	return e, command, nil
}
