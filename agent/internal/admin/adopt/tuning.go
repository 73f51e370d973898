package adopt

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/units"
)

// tuningKey matches the settings that give a service its share of the machine.
var tuningKey = regexp.MustCompile(`^(Nice|OOMScoreAdjust|TasksMax|Slice|AllowedCPUs|AllowedMemoryNodes|(CPU|IO|BlockIO|NUMA|Limit)[A-Z]\w*|Memory(Min|Low|High|Max|Limit|SwapMax))$`)

// readTuning returns those lines of a unit's files, in their order, so that systemd makes the same of them.
func readTuning(root hostfs.Root, files []string) (lines []string, err error) {
	for _, file := range files {
		data, err := os.ReadFile(root.Path(file))
		if os.IsNotExist(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		options, err := unit.DeserializeOptions(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for _, o := range options {
			if o.Section == "Service" && tuningKey.MatchString(o.Name) {
				lines = append(lines, o.Name+"="+o.Value)
			}
		}
	}
	return lines, nil
}

func tuningPath(cluster string) string {
	return path.Join(unitDir, strings.Replace(units.Etcd, "@", "@"+cluster, 1)+".d", "20-adopted.conf")
}

func tuningText(lines []string) []byte {
	return []byte("# From the unit that ran this etcd before. It is yours to edit; 'etcdboot adopt --revert' removes it.\n" +
		"[Service]\n" + strings.Join(lines, "\n") + "\n")
}

func (j *journal) tuned() []place {
	return slices.DeleteFunc(slices.Clone(j.Places), func(p place) bool { return len(p.Tuning) == 0 })
}
