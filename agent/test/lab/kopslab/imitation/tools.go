package imitation

import (
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
)

// GoRunner is Kubernetes' /go-runner. It passes signals to its child, and lasts as long as anything holds the child's output.
func GoRunner(arguments []string) error {
	flags := flag.NewFlagSet("go-runner", flag.ContinueOnError)
	logFile, alsoStdout := flags.String("log-file", os.DevNull, ""), flags.Bool("also-stdout", false, "")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	if flags.NArg() == 0 {
		return errors.New("expected a command")
	}
	log, err := os.OpenFile(*logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	output := io.Writer(log)
	if *alsoStdout {
		output = io.MultiWriter(os.Stdout, log)
	}
	cmd := exec.Command(flags.Arg(0), flags.Args()[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for received := range signals {
			_ = cmd.Process.Signal(received)
		}
	}()
	return cmd.Wait()
}

// Copy is kops-utils-cp, with which the init containers of older kops fill /opt.
func Copy(arguments []string) error {
	flags := flag.NewFlagSet("kops-utils-cp", flag.ContinueOnError)
	var sources, dirs []string
	flags.Func("src", "", appendTo(&sources))
	flags.Func("target-dir", "", appendTo(&dirs))
	symlink := flags.Bool("symlink", false, "")
	err := flags.Parse(arguments)
	for _, dir := range dirs {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
		for _, source := range sources {
			if target := filepath.Join(dir, filepath.Base(source)); *symlink {
				err = errors.Join(err, os.Symlink(source, target))
			} else {
				data, readErr := os.ReadFile(source)
				err = errors.Join(err, readErr, os.WriteFile(target, data, 0o755))
			}
		}
	}
	return err
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}
