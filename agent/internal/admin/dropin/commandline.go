// Package dropin stands in for etcd-manager in kops's pod. It turns that pod's flags and environment
// into the ordinary configuration, and passes the store's control files on to the ordinary agent.
package dropin

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"

	"github.com/kballard/go-shellquote"
)

// IsCalledAs reports whether a program's name is one that kops's pods run. In the image each is a link to etcdboot.
func IsCalledAs(program string) bool {
	return slices.Contains([]string{"go-runner", "etcd-manager", "sh"}, path.Base(program))
}

// Command is what kops has asked to be run.
type Command struct {
	// Flags are etcd-manager's.
	Flags []string
	// LogFile gets a copy of the output, if it is set.
	LogFile string
}

// kopsScript is how kops before 1.35 sends a program's output to a file as well.
const kopsScript = `(?s)^mkfifo /tmp/pipe; \(tee -a (\S+) < /tmp/pipe & \) ; exec (.*) > /tmp/pipe 2>&1\s*$`

// Unwrap takes the shell or go-runner off a command line.
func Unwrap(words []string) (c Command, err error) {
	switch path.Base(words[0]) {
	case "sh":
		parts := regexp.MustCompile(kopsScript).FindStringSubmatch(words[len(words)-1])
		if len(words) != 3 || words[1] != "-c" || parts == nil {
			return c, errors.New("this image has no shell, and its /bin/sh takes only the script that kops writes; run a command directly, as in 'kubectl exec POD -- etcdboot status'")
		}
		c.LogFile = parts[1]
		words, err = shellquote.Split(parts[2])
	case "go-runner":
		flags := flag.NewFlagSet("go-runner", flag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.StringVar(&c.LogFile, "log-file", "", "")
		flags.Bool("also-stdout", true, "")
		flags.Bool("redirect-stderr", true, "")
		err = flags.Parse(words[1:])
		words = flags.Args()
	}
	if err != nil {
		return c, fmt.Errorf("the pod's command: %w", err)
	}
	if len(words) == 0 || path.Base(words[0]) != "etcd-manager" {
		return c, fmt.Errorf("the pod's command runs %q, expected etcd-manager; this image is only for etcdClusters[].manager.image", words)
	}
	c.Flags = words[1:]
	return c, nil
}
