package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const (
	rescanInterval = 200 * time.Millisecond
	// restartDelay does not grow, as the real kubelet's does.
	restartDelay = time.Second
)

// manifest is a file of ManifestDir.
type manifest struct {
	text string
	pod  corev1.Pod
}

// worker keeps one version of a pod running.
type worker struct {
	text string
	stop context.CancelFunc
	done chan struct{}
}

// Kubelet runs the static pods until SIGTERM.
func Kubelet([]string) error {
	var settings Settings
	if err := readJSON(SettingsFile, &settings); err != nil {
		return err
	}
	ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()
	if err := writePID(KubeletPIDFile, os.Getpid()); err != nil {
		return err
	}
	workers := map[string]*worker{}
	for ; ctx.Err() == nil; time.Sleep(rescanInterval) {
		wanted := readManifests()
		for name, w := range workers {
			if wanted[name].text != w.text {
				w.stop()
			}
			select {
			case <-w.done:
				delete(workers, name)
			default:
			}
		}
		// A pod's successor waits until it is gone.
		for name, m := range wanted {
			if workers[name] == nil {
				workers[name] = startWorker(ctx, settings, m)
			}
		}
	}
	for _, w := range workers {
		<-w.done
	}
	return os.Remove(KubeletPIDFile)
}

// readManifests returns the pods by name. Like the real kubelet, it reads every file that is not hidden.
func readManifests() map[string]manifest {
	found := map[string]manifest{}
	entries, _ := os.ReadDir(ManifestDir)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(ManifestDir, entry.Name()))
		m := manifest{text: string(data)}
		if err != nil || strings.HasPrefix(entry.Name(), ".") || yaml.Unmarshal(data, &m.pod) != nil || m.pod.Name == "" {
			continue
		}
		if _, taken := found[m.pod.Name]; !taken {
			found[m.pod.Name] = m
		}
	}
	return found
}

func startWorker(ctx context.Context, settings Settings, m manifest) *worker {
	ctx, stop := context.WithCancel(ctx)
	w := &worker{text: m.text, stop: stop, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		if err := runPod(ctx, settings, m.pod); err != nil {
			log.Printf("%s: %v", m.pod.Name, err)
			<-ctx.Done()
		}
		log.Printf("%s is gone", m.pod.Name)
	}()
	return w
}

func runPod(ctx context.Context, settings Settings, pod corev1.Pod) error {
	if len(pod.Spec.Containers) != 1 || !pod.Spec.HostNetwork {
		return errors.New("the lab runs only pods of one container on the host's network")
	}
	output, err := openLog(pod.Name)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	if err := errors.Join(os.RemoveAll(podDir(pod.Name)), os.MkdirAll(podDir(pod.Name), 0o755)); err != nil {
		return err
	}
	var lastComplaint string
	for pending := pod.Spec.InitContainers; ctx.Err() == nil; {
		next := pod.Spec.Containers[0]
		if len(pending) > 0 {
			next = pending[0]
		}
		c, err := prepare(settings, pod, next)
		if err == nil {
			lastComplaint, err = "", runContainer(ctx, c, output)
		}
		if err == nil && len(pending) > 0 {
			pending = pending[1:]
			continue
		}
		if complaint := fmt.Sprintf("container %s does not run: %v", next.Name, err); complaint != lastComplaint {
			log.New(output, "KUBELET ", log.Ltime).Print(complaint)
			lastComplaint = complaint
		}
		select {
		case <-ctx.Done():
		case <-time.After(restartDelay):
		}
	}
	return nil
}

func runContainer(ctx context.Context, c container, output *os.File) error {
	data, err := json.Marshal(c)
	file := containerFile(c.Pod)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, data, 0o600)); err != nil {
		return err
	}
	shim := exec.CommandContext(ctx, Helper, "shim", c.Pod)
	shim.Stdout, shim.Stderr = output, output
	shim.Cancel = func() error { return shim.Process.Signal(syscall.SIGTERM) }
	return shim.Run()
}

func readJSON(file string, value any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func writePID(file string, pid int) error {
	return errors.Join(os.WriteFile(file+".new", []byte(strconv.Itoa(pid)), 0o644), os.Rename(file+".new", file))
}
