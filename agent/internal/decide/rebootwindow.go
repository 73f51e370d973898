package decide

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// RebootPolicy is what Flatcar's update.conf says of reboots, in the terms of flatcar/locksmith.
type RebootPolicy struct {
	// Off means that somebody else reboots this machine.
	Off bool
	// The window opens at this local time on each of the days. Without days it is always open.
	days         []time.Weekday
	hour, minute int
	length       time.Duration
}

// ParseRebootPolicy takes REBOOT_STRATEGY, and the window's start and length.
func ParseRebootPolicy(strategy, start, length string) (p RebootPolicy, err error) {
	switch {
	case strategy == "off":
		return RebootPolicy{Off: true}, nil
	case !slices.Contains([]string{"", "reboot", "etcd-lock"}, strategy):
		return p, fmt.Errorf("REBOOT_STRATEGY is %q; set it to reboot or off", strategy)
	case start == "" && length == "":
		return p, nil
	}
	words := strings.Fields(start)
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(words) == 1 || len(words) == 2 && strings.EqualFold(words[0], day.String()[:3]) {
			p.days = append(p.days, day)
		}
	}
	if len(p.days) > 0 {
		_, err = fmt.Sscanf(words[len(words)-1], "%d:%d", &p.hour, &p.minute)
	}
	if len(p.days) == 0 || err != nil || p.hour < 0 || p.hour > 23 || p.minute < 0 || p.minute > 59 {
		return p, fmt.Errorf(`REBOOT_WINDOW_START is %q; write a time such as 14:00 or "Thu 23:00"`, start)
	}
	period := 7 * 24 * time.Hour / time.Duration(len(p.days))
	if p.length, err = time.ParseDuration(length); err != nil || p.length <= 0 || p.length >= period {
		return p, fmt.Errorf("REBOOT_WINDOW_LENGTH is %q; write a duration such as 1h30m, and less than %.0fh", length, period.Hours())
	}
	return p, nil
}

// Allows returns for how much longer a reboot may begin, up to limit. It is 0 outside the window.
func (p RebootPolicy) Allows(now time.Time, limit time.Duration) time.Duration {
	if p.Off {
		return 0
	} else if len(p.days) == 0 {
		return limit
	}
	for ago := 0; ; ago++ {
		opened := time.Date(now.Year(), now.Month(), now.Day()-ago, p.hour, p.minute, 0, 0, now.Location())
		if slices.Contains(p.days, opened.Weekday()) && !opened.After(now) {
			return max(0, min(limit, opened.Add(p.length).Sub(now)))
		}
	}
}
