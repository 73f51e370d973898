package decide

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Settings are those that every node should have alike, by key. Each is a checksum too short to give its value away.
// A key that only some agents tell of is compared among those, so one may be added, but never change its meaning.
type Settings map[string]uint16

// alikeFlags are the flags that make a cluster act by which member leads or is asked, with etcd's defaults.
var alikeFlags = map[string]string{
	"heartbeat-interval": "100", "election-timeout": "1000", "max-request-bytes": "1572864", "max-txn-ops": "128",
	"auto-compaction-mode": "periodic", "auto-compaction-retention": "0",
}

// Compared is what decisions need of the configuration only to compare it.
type Compared struct {
	// Discovered is true if the members come from a cloud, which each node asks in its own time.
	Discovered    bool
	Store, Keep   string
	AgeRecipients []string
}

func (v *View) settings() Settings {
	c, s := v.Config, Settings{}
	put := func(key, value string) {
		sum := sha256.Sum256([]byte(value))
		s[key] = uint16(sum[0])<<8 | uint16(sum[1])
	}
	number := func(key string, value int64) { put(key, strconv.FormatInt(value, 10)) }
	put("recovery", strconv.FormatBool(c.AutoRecover))
	number("replaceAfter", int64(c.ReplaceAfter))
	if store := strings.TrimRight(c.Compared.Store, "/"); strings.HasPrefix(store, "file:") {
		// Each node may mount it elsewhere.
		put("backup.store", "file:")
	} else {
		put("backup.store", store)
	}
	if c.BackupEvery > 0 {
		number("backup.every", int64(c.BackupEvery))
		number("backup.stream", int64(c.StreamEvery))
		number("backup.drill", int64(c.DrillEvery))
		put("backup.keep", c.Compared.Keep)
		put("backup.ageRecipients", strings.Join(slices.Sorted(slices.Values(c.Compared.AgeRecipients)), " "))
	}
	if v.External {
		return s
	}
	if !c.Compared.Discovered && c.Kops == nil {
		put("members", fmt.Sprint(slices.SortedFunc(slices.Values(c.Members), func(a, b ConfiguredMember) int { return cmp.Compare(a.Name, b.Name) })))
	}
	number("ports.client", int64(c.Ports.Client))
	number("ports.peer", int64(c.Ports.Peer))
	if version := v.Spec.Program.Version; !version.IsZero() {
		put("etcd.version", version.String())
	}
	number("etcd.flags.quota-backend-bytes", Quota(c.Etcd.Flags))
	for flag, usual := range alikeFlags {
		put("etcd.flags."+flag, cmp.Or(c.Etcd.Flags[flag], usual))
	}
	return s
}

// settingsByMember are those of the listed members whose agents tell them. There are none while a roll is under way.
func (v *View) settingsByMember(q Quorum, own Settings) map[string]Settings {
	if !v.DryRun && v.changing() {
		return nil
	}
	all := map[string]Settings{}
	for _, m := range q.Members {
		message := v.Messages[m.Name]
		if message.Turn.Busy == Restarting || message.Turn.Queued || message.Status.Change.UnderWay() {
			return nil
		}
		if all[m.Name] = message.Settings; m.ID == v.MemberID() && own != nil {
			all[m.Name] = own
		}
	}
	return all
}

// differences gives, for each key that differs, the groups of members that agree on it.
func differences(byMember map[string]Settings) map[string][][]string {
	groups, sums := map[string][][]string{}, map[string][]uint16{}
	for _, name := range slices.Sorted(maps.Keys(byMember)) {
		for key, sum := range byMember[name] {
			if i := slices.Index(sums[key], sum); i >= 0 {
				groups[key][i] = append(groups[key][i], name)
			} else {
				sums[key], groups[key] = append(sums[key], sum), append(groups[key], []string{name})
			}
		}
	}
	maps.DeleteFunc(groups, func(_ string, sides [][]string) bool { return len(sides) < 2 })
	return groups
}

func settingsWarning(differing map[string][][]string) string {
	var found []string
	for _, key := range slices.Sorted(maps.Keys(differing)) {
		var sides []string
		for _, names := range differing[key] {
			sides = append(sides, strings.Join(names, ", "))
		}
		found = append(found, key+" ("+strings.Join(sides, " | ")+")")
	}
	if found == nil {
		return ""
	}
	return text.Plain("settings that should be equal differ between nodes: " + strings.Join(found, ", ") +
		"; finish rolling out the change, or make /etc/etcdboot and the user-data agree on every node and run 'etcdboot validate'")
}
