package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// textRule is for strings. YAML calls some of them numbers or booleans.
func textRule(parse func(string) (string, *fault)) rule[string] {
	return rule[string]{parse, schema{Type: []string{"string", "number", "boolean"}}}
}

func matching(pattern, what, suggestion string) rule[string] {
	// Compiled on first use, to keep the program's start short.
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	r := textRule(func(text string) (string, *fault) {
		if len(text) > 1024 || !compiled().MatchString(text) {
			return "", &fault{quote(text) + " is not " + what, suggestion}
		}
		return text, nil
	})
	r.schema.Pattern = pattern
	return r
}

var (
	clusterName = matching(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`, "a cluster name", "use up to 40 lower-case letters, digits and inner hyphens")
	memberName  = matching(`^[A-Za-z0-9][A-Za-z0-9._-]{0,252}$`, "a member name", "use letters, digits, dots, hyphens and underscores, starting with a letter or digit")
	namePrefix  = matching(`^([A-Za-z0-9][A-Za-z0-9.-]{0,62})?$`, "the start of a DNS name", "use letters, digits, dots and hyphens, such as etcd-")
	word        = matching(`^[A-Za-z0-9/][A-Za-z0-9._:/+=@-]*$`, "one word", "use letters, digits and . _ : / + = @ -")
	mountOption = matching(`^[A-Za-z0-9][A-Za-z0-9._:/=-]*$`, "one mount option", "give each option its own item, such as [noatime, discard]")
	taint       = matching(`^[A-Za-z0-9][A-Za-z0-9._/-]*(=[A-Za-z0-9._-]*)?:(NoSchedule|PreferNoSchedule|NoExecute)$`, "a taint",
		"write key[=value]:Effect, with NoSchedule, PreferNoSchedule or NoExecute")
	imageReference = matching(`^[A-Za-z0-9][A-Za-z0-9._-]*(:[0-9]+)?(/[a-z0-9._-]+)*(:[A-Za-z0-9_][A-Za-z0-9._-]*)?(@sha256:[0-9a-f]{64})?$`,
		"an image reference", "write one such as registry.k8s.io/etcd or registry.k8s.io/etcd:3.6.5-0")
	runtimeSetting = matching(`^[A-Za-z0-9._,=-]+$`, "a setting of Go's runtime", "write one such as 4, 2GiB or madvdontneed=1")
	ageRecipient   = matching(`^age1[a-z0-9]+$`, "an age public key", "use the age1... line that age-keygen prints")

	port = integer[uint16](1, 65535)
)

var anyText = textRule(func(text string) (string, *fault) {
	if i := strings.IndexFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }); i >= 0 {
		return "", &fault{"the value holds a line break or an invisible character", "write it as one line of plain text"}
	}
	return text, nil
})

var someText = textRule(func(text string) (string, *fault) {
	if text == "" {
		return "", &fault{"the value is empty", "fill it in, or remove the key"}
	}
	return anyText.parse(text)
})

var formatVersion = rule[string]{func(text string) (string, *fault) {
	if text != "1" {
		return "", &fault{quote(text) + " is not a configuration version that this etcdboot reads", `write "version: 1"; etcd's own version goes under a cluster's etcd key`}
	}
	return text, nil
}, schema{Type: []string{"integer", "string"}, Enum: []json.RawMessage{[]byte(`1`), []byte(`"1"`)}}}

var boolean = rule[bool]{func(text string) (bool, *fault) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, &fault{quote(text) + " is neither true nor false", "write true or false"}
}, schema{Type: []string{"boolean", "string"}, Pattern: `^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$`}}

func oneOf[T ~string](choices ...T) rule[T] {
	var names []string
	s := schema{Type: []string{"string"}}
	for _, choice := range choices {
		names = append(names, string(choice))
		s.Enum = append(s.Enum, json.RawMessage(strconv.Quote(string(choice))))
	}
	return rule[T]{func(text string) (T, *fault) {
		if !slices.Contains(names, text) {
			return "", &fault{"unknown value " + quote(text), suggestOneOf(text, names)}
		}
		return T(text), nil
	}, s}
}

func integer[T int | uint16](least, most int) rule[T] {
	return rule[T]{func(text string) (T, *fault) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, &fault{quote(text) + " is not a number that fits here", fmt.Sprintf("use a whole number from %d to %d", least, most)}
		}
		return T(n), nil
	}, schema{Type: []string{"integer", "string"}, Pattern: `^[0-9]+$`, Minimum: &least, Maximum: &most}}
}

const day = 24 * time.Hour

func duration(least time.Duration) rule[time.Duration] {
	return rule[time.Duration]{func(text string) (time.Duration, *fault) {
		d, err := time.ParseDuration(text)
		if digits, ok := strings.CutSuffix(text, "d"); ok {
			var days uint64
			days, err = strconv.ParseUint(digits, 10, 16)
			d = time.Duration(days) * day
		}
		if err != nil {
			return 0, &fault{quote(text) + " is not a duration", "give it a unit, as in 30s, 15m, 12h or 90d"}
		} else if d < least {
			return 0, &fault{quote(text) + " is too short", "use at least " + least.String()}
		}
		return d, nil
	}, schema{Type: []string{"string"}, Pattern: `^([0-9]+d|([0-9.]+(ns|us|ms|s|m|h))+)$`}}
}

func interval(least time.Duration) rule[Interval] {
	r := duration(least)
	return rule[Interval]{func(text string) (Interval, *fault) {
		if text == "off" {
			return Off, nil
		}
		d, f := r.parse(text)
		if f != nil {
			f.suggestion += ", or write off"
		}
		return Interval(d), f
	}, schema{Type: r.schema.Type, Pattern: "^off$|" + r.schema.Pattern}}
}

var versionForm = matching(`^v?[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,4})?$`, "an etcd version", "write one such as 3.7 or 3.7.4")

var etcdVersion = rule[string]{func(text string) (string, *fault) {
	if _, f := versionForm.parse(text); f != nil {
		if bare, _, _ := strings.Cut(strings.TrimLeft(text, "vV"), "-"); versionForm.accepts(bare) {
			f.suggestion = fmt.Sprintf("did you mean %q?", bare)
			if strings.HasPrefix(text, "vv") {
				f.message += ": it has a doubled v"
			}
		}
		return "", f
	}
	v, err := etcd.ParseVersion(text)
	if err != nil || v.Major != 3 || v.Minor < 4 {
		return "", &fault{"etcd " + text + " is not supported", "use a release of etcd 3, such as " + etcd.BuiltInVersion().String()}
	}
	if strings.Count(text, ".") == 1 {
		return v.Series(), nil
	}
	return v.String(), nil
}, versionForm.schema}

func (r rule[T]) accepts(text string) bool {
	_, f := r.parse(text)
	return f == nil
}

var flagForm = matching(`^[a-z][a-z0-9-]*$`, "the name of a flag", "write it as in etcd --help, such as quota-backend-bytes")

var flagName = textRule(func(text string) (string, *fault) {
	name := strings.TrimPrefix(text, "--")
	if _, f := flagForm.parse(name); f != nil {
		if spelt := strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(name, "ETCD_")), "_", "-"); flagForm.accepts(spelt) {
			f.suggestion = fmt.Sprintf("did you mean %q?", spelt)
		}
		return "", f
	}
	if etcd.OwnedFlag(name) {
		return "", &fault{"the agent owns --" + name, "remove it; the agent derives it from members, ports, dataDir and pki"}
	}
	return name, nil
})
