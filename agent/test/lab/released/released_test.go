package released

import (
	"strings"
	"testing"
)

func TestALossIsNamedAndAnAdditionIsNone(t *testing.T) {
	const was = `{"id": 18446744073709551615, "members": [{"name": "a"}], "volume": null}`
	for now, want := range map[string]string{
		`{"id":18446744073709551615,"members":[{"name":"a","new":1}],"volume":null,"new":2}`: "",
		`{"id":18446744073709551614,"members":[{"name":"a"}],"volume":null}`:                 ".id was",
		`{"id":18446744073709551615,"members":[{"Name":"a"}],"volume":null}`:                 ".members[0].name was",
		`{"id":18446744073709551615,"members":[],"volume":null}`:                             ".members was",
		`{"id":18446744073709551615,"members":[{"name":"a"}]}`:                               ".volume was",
	} {
		if got := strings.Join(lost("", []byte(was), []byte(now)), "\n"); !strings.HasPrefix(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", now, got, want)
		}
	}
}
