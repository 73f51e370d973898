package cli

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
)

// showTransfer is a step, under which a terminal is drawn the repository's transfers until finish is called.
func (g *globals) showTransfer(r *backup.Repository, what string) (finish func()) {
	g.log.Info(what)
	if !isTerminal(os.Stderr) {
		return func() {}
	}
	var bar *progressbar.ProgressBar
	r.Progress = func(done, total int64) {
		if bar == nil {
			bar = progressbar.NewOptions64(max(total, 1), progressbar.OptionSetWriter(os.Stderr),
				progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetRenderBlankState(true),
				progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
		}
		_ = bar.Set64(min(done, bar.GetMax64()))
	}
	return func() {
		if r.Progress = nil; bar != nil {
			_ = bar.Clear()
		}
	}
}
