package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws"
)

// signalPatience bounds a signal that somebody is waiting on: an operator, or the exit of `run`.
const signalPatience = 2 * time.Minute

func signalCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "signal success|failure",
		Short: "Tell CloudFormation and the lifecycle hook an outcome now",
		Long: `'etcdboot run' signals by itself. This overrules it, and checks nothing: success lets a
rolling update go on to stop the next member. Failure uploads a bundle first.`,
		Example:   `  etcdboot signal failure    # roll back now, without waiting for the deadline`,
		ValidArgs: []string{"success", "failure"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), signalPatience)
			defer cancel()
			s, _ := settings.Load(ctx, g.root, g.configFile) // A broken configuration is salvaged.
			s, listeners := signalListeners(ctx, g, s)
			if !aws.Signals(listeners) {
				return usageError{errors.New("there is nobody to signal; on an EC2 instance, set aws.signal.cloudFormation or aws.signal.lifecycleHook")}
			}
			success := args[0] == "success"
			if !success {
				if err := uploadBundle(ctx, g, s, "an operator signalled failure"); err != nil {
					g.log.Warn("the bundle was not uploaded", "error", err)
				}
			}
			return aws.SignalNow(ctx, g.root, listeners, s.Identity, success, g.log)
		},
	}
}

// signalBrokenConfig fails the stack for a configuration on which `run` cannot
// even start, which would otherwise leave the stack to its time-out.
func signalBrokenConfig(ctx context.Context, g *globals, s settings.Settings, problem error) {
	ctx, cancel := context.WithTimeout(ctx, signalPatience)
	defer cancel()
	s, listeners := signalListeners(ctx, g, s)
	// A mistyped command beside a working agent must not fail the stack.
	if !aws.Signals(listeners) || !node.MaySignal(ctx, g.root) {
		return
	}
	reason := fmt.Sprint("the configuration cannot work: ", problem)
	err := aws.Signal(ctx, g.root, listeners, s.Identity,
		func() aws.Progress { return aws.Progress{Fatal: reason} },
		func(ctx context.Context) error { return uploadBundle(ctx, g, s, reason) }, g.log)
	if err != nil && !errors.Is(err, aws.ErrSignalledFailure) {
		g.log.Error("the failure was not signalled; run 'etcdboot signal failure'", "error", err)
	}
}

// signalListeners returns whom to signal, and the settings with what it had to read to find out.
func signalListeners(ctx context.Context, g *globals, s settings.Settings) (settings.Settings, config.AWS) {
	if s.Config != nil {
		return s, s.Config.AWS
	}
	salvaged := aws.Salvage(s.Documents)
	// Files too broken to name a platform kept metadata from being read. It is asked only on evidence of EC2.
	if named := salvaged.Platform; s.Identity.Platform == "" && (named == config.PlatformAWS ||
		(named == "" || named == config.PlatformAuto) && provider.Detect(g.root, config.Source{}) == config.PlatformAWS) {
		metadata, _ := provider.Read(ctx, g.root, config.Source{Platform: config.PlatformAWS, AWSRegion: salvaged.AWS.Region})
		documents, _ := userdata.Documents(metadata.UserData)
		s.Identity, s.Documents = metadata.Identity, append(s.Documents, documents...)
		salvaged = aws.Salvage(s.Documents)
	}
	if s.Identity.Platform != config.PlatformAWS || s.Identity.Role() == provider.RoleOther {
		return s, config.AWS{}
	}
	return s, salvaged.Listeners(s.Identity)
}

func uploadBundle(ctx context.Context, g *globals, s settings.Settings, reason string) error {
	ctx, cancel := context.WithTimeout(ctx, aws.EvidenceTimeout)
	defer cancel()
	source, clusters := bundleSource(g, s, reason)
	url, err := source.Upload(ctx, clusters)
	if err == nil {
		g.log.Info("uploaded a bundle", "url", url)
	}
	return err
}
