package bundle

import "regexp"

// secrets match what must not leave the node, should it have found its way into a
// log or a setting. The first group of each, which says what it was, is kept.
var secrets = []*regexp.Regexp{
	// A key whose end is missing is taken as far as it looks like one.
	regexp.MustCompile(`()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=\s\\:,-]*?-----END [A-Z ]*PRIVATE KEY-----|[A-Za-z0-9+/=\s\\]*)`),
	regexp.MustCompile(`()[A-Za-z0-9+/=\s\\]*-----END [A-Z ]*PRIVATE KEY-----`),
	regexp.MustCompile(`(?i)()AGE-SECRET-KEY-[A-Z0-9-]+`),
	regexp.MustCompile(`(://)[^/\s:@"]+:[^/\s"]+@`),
	regexp.MustCompile(`(?i)((?:password|passwd|secret|secret_?access_?key|session_?token|security-token|x-amz-signature)\\?"?(?:=|:[ \t]*)\\?["']?)[^\s"'\\,&]+`),
}

func scrub(data []byte) []byte {
	for _, secret := range secrets {
		data = secret.ReplaceAll(data, []byte("${1}[redacted]"))
	}
	return data
}
