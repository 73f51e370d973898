package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

var (
	faultCount    = flag.Int("faults", 36, "how many faults and mistakes TestRandomFaults deals for each recovery policy; 0 tries each card alone")
	systemdFaults = flag.Int("systemd-faults", 6, "the same under systemd")
	faultSeed     = flag.Uint64("seed", 1, "the seed of its choices")
	faultCards    = flag.String("cards", "", "a regular expression that picks cards by name")
	leanNodes     = flag.Bool("lean", false, "run each agent, and each etcd that it starts, on one thread with fewer garbage collections, which saves CPU")
	faultTime     = flag.Duration("for", 0, "begin no further cluster after this long; 0 sets no limit")
)

// roundsPerCluster keeps a failure's story short, and lets many clusters run side by side.
const roundsPerCluster = 9

// faultCard is a fault or a mistake.
type faultCard struct {
	name string
	// strike does the harm, and notes in the round what it must end in. It returns what takes the cause away.
	// Both may leave agents dead, which are then started.
	strike func(l *faultLab, r *faultRound) (mend func())
}

// faultDraw is a card, and another that strikes before the cluster has got over it, if any.
type faultDraw struct {
	card, overlap faultCard
}

// cardPile deals every card once before it deals any again.
type cardPile struct {
	cards, left []faultCard
}

func (p *cardPile) draw(random *rand.Rand) (card faultCard) {
	if len(p.left) == 0 {
		p.left = slices.Clone(p.cards)
		random.Shuffle(len(p.left), func(a, b int) { p.left[a], p.left[b] = p.left[b], p.left[a] })
	}
	card, p.left = p.left[0], p.left[1:]
	return card
}

// faultDealer takes from each pile in turn, and lays a passing fault over every second card.
type faultDealer struct {
	random   *rand.Rand
	piles    []*cardPile
	overlaps cardPile
	rounds   int
}

func newFaultDealer(t *testing.T, random *rand.Rand) *faultDealer {
	picked, err := regexp.Compile(*faultCards)
	if err != nil {
		t.Fatal(err)
	}
	d := &faultDealer{random: random, overlaps: cardPile{cards: passingFaults}}
	for _, deck := range [][]faultCard{slices.Concat(passingFaults, lastingFaults), wrongSettingCards(), otherMistakes, slices.Concat(streamCards, rebootCards)} {
		if deck = slices.DeleteFunc(slices.Clone(deck), func(c faultCard) bool { return !picked.MatchString(c.name) }); len(deck) > 0 {
			d.piles = append(d.piles, &cardPile{cards: deck})
		}
	}
	if len(d.piles) == 0 {
		t.Fatalf("no card matches %q", picked)
	}
	return d
}

// deal returns what each cluster is to go through.
func (d *faultDealer) deal(count int) (hands [][]faultDraw) {
	if count == 0 {
		for _, pile := range d.piles {
			for _, card := range pile.cards {
				hands = append(hands, []faultDraw{{card: card}})
			}
		}
		return hands
	}
	var draws []faultDraw
	for ; count > 0; d.rounds++ {
		draw := faultDraw{card: d.piles[d.rounds%len(d.piles)].draw(d.random)}
		if count--; count > 0 && d.rounds%2 == 1 {
			draw.overlap = d.overlaps.draw(d.random)
			count--
		}
		draws = append(draws, draw)
	}
	return slices.Collect(slices.Chunk(draws, roundsPerCluster))
}

// TestRandomFaults deals faults and mistakes from shuffled decks. The short deal meets each fault and each kind of mistake.
// A cluster that fails holds up no other.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	repeat := fmt.Sprintf("make soak FAULTS=%d SYSTEMD_FAULTS=%d SEED=%d CARDS='%s'", *faultCount, *systemdFaults, *faultSeed, *faultCards)
	t.Logf("repeat with: %s", repeat)
	began, total := time.Now(), &faultScore{dealt: map[string]int{}}
	t.Cleanup(func() { total.report(t, "in all, after "+time.Since(began).Round(time.Second).String(), true) })
	for stream, runtime := range []config.Runtime{config.RuntimeProcess, config.RuntimeSystemd} {
		count := *faultCount
		if runtime == config.RuntimeSystemd {
			count = *systemdFaults
		}
		dealer := newFaultDealer(t, rand.New(rand.NewPCG(*faultSeed, uint64(stream))))
		for _, policy := range []config.Recovery{config.RecoveryManual, config.RecoveryAuto} {
			name, score := fmt.Sprintf("%s/%s", runtime, policy), &faultScore{dealt: map[string]int{}}
			t.Cleanup(func() { score.report(t, name, false) })
			for i, hand := range dealer.deal(count) {
				random, cluster := rand.New(rand.NewPCG(*faultSeed, dealer.random.Uint64())), fmt.Sprintf("%s/%03d", name, i+1)
				t.Run(cluster, func(t *testing.T) {
					t.Parallel()
					if need.CPU(t); *faultTime > 0 && time.Since(began) > *faultTime {
						t.Skip("the time is up")
					}
					var writes faultWrites
					// This runs after the lab's clean-up, which can fail too.
					t.Cleanup(func() {
						if t.Failed() {
							t.Logf("repeat with: %s ONLY=%s", repeat, cluster)
							total.fail(repeat + " ONLY=" + cluster)
						} else if !t.Skipped() {
							score.add(hand, writes)
							t.Logf("%d faults and mistakes have passed so far", total.add(hand, writes))
						}
					})
					writes = newFaultLab(t, runtime, policy, random).play(hand)
				})
			}
		}
	}
}

// faultScore adds up the clusters that passed every check.
type faultScore struct {
	mutex                     sync.Mutex
	dealt                     map[string]int
	clusters, cards, overlaps int
	writes                    faultWrites
	// failures are the commands that repeat the other clusters.
	failures []string
}

func (s *faultScore) fail(repeat string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.failures = append(s.failures, repeat)
}

func (s *faultScore) add(hand []faultDraw, writes faultWrites) (passed int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.clusters++
	s.writes.keys += writes.keys
	s.writes.operations += writes.operations
	for _, draw := range hand {
		s.dealt[draw.card.name]++
		if s.cards++; draw.overlap.name != "" {
			s.dealt[draw.overlap.name]++
			s.overlaps++
		}
	}
	return s.cards + s.overlaps
}

func (s *faultScore) report(t *testing.T, name string, byCard bool) {
	var cards strings.Builder
	for _, card := range slices.Sorted(maps.Keys(s.dealt)) {
		fmt.Fprintf(&cards, "\n%4d %s", s.dealt[card], card)
	}
	if byCard && s.clusters > 0 {
		t.Logf("the cards that passed:%s", &cards)
	}
	if s.clusters > 0 {
		t.Logf("%s, seed %d: %d clusters passed %d faults and mistakes (%d laid over another), kept all %d acknowledged keys, and served %d linearizable operations",
			name, *faultSeed, s.clusters, s.cards+s.overlaps, s.overlaps, s.writes.keys, s.writes.operations)
	}
	if len(s.failures) > 0 {
		t.Logf("%d clusters failed; repeat each with:\n%s", len(s.failures), strings.Join(s.failures, "\n"))
	}
}
