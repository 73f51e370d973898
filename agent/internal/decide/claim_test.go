package decide

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// claimFacts reads slots such as "a: free me, b: other creating", which say how the parts a0, a1, b0 and b1 are listed.
func claimFacts(slots string) ClaimFacts {
	f := ClaimFacts{Instance: "me", Zone: "here", Lag: 30 * time.Second, Now: time.Unix(1e9, 0), Words: CloudWords{Cloud: "Cloud", Detach: "detach", Terminate: "end %s"}}
	for text := range strings.SplitSeq(slots, ", ") {
		name, parts, _ := strings.Cut(text, ":")
		s := ClaimSlot{Names: []string{name, "etcd-" + name}}
		for i, word := range strings.Fields(parts) {
			p := ClaimPart{ID: fmt.Sprint(name, i), Name: fmt.Sprint(name, i), State: word}
			switch word {
			case "free":
				p.State = PartAvailable
			case "me", "other":
				p.State, p.Holder = PartAttached, word
			case "attaching":
				p.Holder = "me"
			}
			s.Parts = append(s.Parts, p)
		}
		f.Slots = append(f.Slots, s)
	}
	return f
}

func TestTheNextStepOfAClaim(t *testing.T) {
	asked := func(id string, ago time.Duration, accepted bool) func(*ClaimFacts) {
		return func(f *ClaimFacts) {
			f.Intent = record.Intent{Member: id[:1], Attaches: map[string]record.Attach{id: {At: f.Now.Add(-ago), Accepted: accepted}}}
		}
	}
	unread := func(f *ClaimFacts) { f.Unread = []UnreadFile{{"/record", "I/O error"}} }
	for _, c := range []struct {
		name, slots string
		given       func(*ClaimFacts)
		want        string
	}{
		{"all free", "a: free free, b: free free", nil, "begin a0"},
		{"narrowed by the tag's name", "a: free free, b: free free", func(f *ClaimFacts) { f.Member = "b" }, "begin b0"},
		{"narrowed by etcd's name", "a: free free, b: free free", func(f *ClaimFacts) { f.Member = "etcd-b" }, "begin b0"},
		{"narrowed to nothing", "a: free free", func(f *ClaimFacts) { f.Member, f.Ignored = "z", []string{"x is odd"} }, "nothing there is tagged for z; compare '' with ; x is odd"},
		{"a machine takes its former member", "a: free free, b: free free", func(f *ClaimFacts) { f.Former = "b" }, "begin b0"},
		{"and no other", "a: free free, b: other other", func(f *ClaimFacts) { f.Former = "b" }, "was member b, so it claims no other"},
		{"unless it is told to", "a: free free, b: other other", func(f *ClaimFacts) { f.Former, f.Member = "b", "a" }, "begin a0"},
		{"or is given one", "a: me me, b: free free", func(f *ClaimFacts) { f.Former = "b" }, "hold a"},
		{"another holds one part", "a: free other, b: free free", nil, "begin b0"},
		{"others hold all", "a: free other", nil, "a1 is held by other (attached) and is never detached by force; if that instance is finished, run 'end other'"},
		{"not available", "a: free creating", nil, "a1 is creating; expected available"},
		{"a fault", "a: free free", func(f *ClaimFacts) { f.Slots[0].Fault = "it is shared" }, "member a: it is shared"},
		{"a lost race", "a: free free, b: free free", func(f *ClaimFacts) { f.Slots[0].Lost = "lost" }, "begin b0"},
		{"a worker", "a: free free", func(f *ClaimFacts) { f.Unfit = "a worker" }, "a worker"},
		{"a role that is unknown leaves no half", "a: me free", func(f *ClaimFacts) { f.Unfit = "unknown" }, "attach a1"},
		{"a record that cannot be read", "a: free free", unread, "claims no member: I/O error; check the root disk"},
		{"even with a member named", "a: free free", func(f *ClaimFacts) { unread(f); f.Member = "a" }, "shows nothing attaching to me, delete /record"},
		{"leaves no half", "a: me free", unread, "attach a1"},
		{"and keeps no member from starting", "a: me me", unread, "hold a"},
		{"half a claim is finished", "a: free free, b: free me", nil, "attach b0"},
		{"whole", "a: free free, b: me me", nil, "hold b"},
		{"another has the other half", "a: other me, b: free free", nil, "a0 is held by other"},
		{"parts of two members", "b: free me, a: me free", nil, "members a and b; expected one member's: detach the others with 'detach'"},
		{"held, and not the one named", "a: me me, b: free free", func(f *ClaimFacts) { f.Member = "b" }, `holds member a, but --member, volume.member or the instance's tag says "b"`},
		{"attaching", "a: me attaching", nil, "waiting for Cloud to show it attached"},
		{"the second waits for the first", "a: attaching free", nil, "a0 is attaching"},
		{"stuck", "a: me attaching", asked("a1", 2*time.Minute, true), "a1 is stuck attaching; replace this instance with 'end me'"},
		{"an accepted attach overrules the listing", "a: free free, b: other free", asked("b0", time.Minute, true), "b0 is attaching"},
		{"but not for ever", "a: free free, b: other free", asked("b0", 2*time.Minute, true), "begin a0"},
		{"an unanswered attach is repeated", "a: free free, b: free free", asked("b0", time.Hour, false), "begin b0"},
		{"and holds back another member", "a: free free, b: other free", asked("b0", 29*time.Second, false), "the attach of b0 may have taken effect"},
		{"even if its volume is not listed", "a: free free", asked("b0", time.Second, false), "the attach of b0 may have taken effect"},
		{"until a listing must show it", "a: free free, b: other free", asked("b0", 30*time.Second, false), "begin a0"},
		{"and a clock that is set back holds nothing up", "a: free free, b: other free", asked("b0", -time.Hour, false), "begin a0"},
	} {
		f := claimFacts(c.slots)
		if c.given != nil {
			c.given(&f)
		}
		step := NextClaim(f)
		got, s := step.Wait, f.Slots[step.Slot]
		if id := s.Parts[step.Part].ID; step.Attach {
			got = map[bool]string{true: "begin ", false: "attach "}[step.Begins] + id
			if step.Intent.Member != s.Names[0] || step.Intent.Instance != "me" || step.Intent.Attaches[id] != (record.Attach{At: f.Now}) {
				t.Errorf("%s: the intent is %+v", c.name, step.Intent)
			}
		} else if got == "" {
			got = "hold " + s.Names[0]
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s:\ngot  %s\nwant %s", c.name, got, c.want)
		}
	}
}

func TestOnlyARefusalOfTheFirstAttachLeavesNoDoubt(t *testing.T) {
	for answers, want := range map[[2]Answer]string{
		{No, No}: "none", {No, Unknown}: "doubt", {No, Yes}: "accepted", {Unknown, No}: "doubt", {Unknown, Yes}: "accepted", {Yes, No}: "doubt",
	} {
		f := claimFacts("a: free")
		for _, took := range answers {
			f.Now = f.Now.Add(time.Hour)
			f.Intent = f.AfterAttach(NextClaim(f), took, "lun", f.Now)
		}
		wanted := map[string]record.Attach{"doubt": {At: f.Now}, "accepted": {At: f.Now, Accepted: true, Position: "lun"}}[want]
		if got := f.Intent.Attaches["a0"]; got != wanted || (f.Intent.Member == "") != (want == "none") {
			t.Errorf("after %q the intent is %+v, want %s", answers, f.Intent, want)
		}
	}
}

func TestAListingDropsAMemberOnlyWhenTheRestMakeUpTheSize(t *testing.T) {
	for _, c := range []struct {
		last, listed string
		size         int
		want         string
	}{
		{"", "b a a", 3, "a b"},
		{"a b c", "a", 3, "a b c"},
		{"a b c", "", 0, "a b c"},
		{"a b c", "a b d", 0, "a b c d"},
		{"a b c", "a b d", 3, "a b d"},
		{"a b c", "a b c d", 3, "a b c d"},
		{"a b c", "a", 1, "a"},
		{"a b c", "a b", 1, "a b"},
		{"a b c", "a d e f", 3, "a d e f"},
		{"a b c", "a b c d e f", 3, "a b c"},
	} {
		if got := strings.Join(ListedMembers(strings.Fields(c.last), strings.Fields(c.listed), c.size, 5), " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
