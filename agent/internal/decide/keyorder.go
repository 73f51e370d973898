package decide

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strings"
	"time"
)

// controllerLag is how long Kubernetes's controllers get to see what was written. They watch each kind apart,
// so they may see objects out of order, and etcd cannot tell how far they are.
const controllerLag = 2 * time.Second

// ObjectUID names a Kubernetes object for all time.
type ObjectUID string

// Owner is an entry of an object's ownerReferences.
type Owner struct {
	UID  ObjectUID
	Name string
}

// Ownership is a Kubernetes object's UID and its owners. It is zero for an encrypted object, and for any other value.
type Ownership struct {
	UID    ObjectUID
	Owners []Owner
}

// keyOrder says when each key is written, so that Kubernetes keeps what comes back.
type keyOrder struct {
	namespaces string
	objects    map[ObjectUID]KeyPair
	// unreadable has the names of the other keys.
	unreadable map[string]bool
	places     map[string]keyPlace
	// Since the last wait: whether anything but a namespace was written, and which objects that have an owner.
	unseen      bool
	unseenOwned map[ObjectUID]bool
}

// keyPlace puts a key after those created before a revision, and then below its owners.
type keyPlace struct {
	after int64
	depth int
}

func newKeyOrder(s KeySelection, keys []KeyPair) *keyOrder {
	o := &keyOrder{
		namespaces: s.NamespaceKey(""), objects: map[ObjectUID]KeyPair{}, unreadable: map[string]bool{},
		places: map[string]keyPlace{}, unseenOwned: map[ObjectUID]bool{},
	}
	for _, k := range keys {
		if k.Then.UID != "" {
			o.objects[k.Then.UID] = k
		} else {
			o.unreadable[path.Base(k.Key)] = true
		}
	}
	return o
}

// compare puts owners first, since Kubernetes deletes an object whose owner is missing.
func (o *keyOrder) compare(a, b KeyPair) int {
	x, y := o.place(a), o.place(b)
	return cmp.Or(cmp.Compare(x.after, y.after), cmp.Compare(x.depth, y.depth), cmp.Compare(a.Then.Created, b.Then.Created))
}

// place falls back on age where an object or its owner cannot be read: owners are mostly the older.
func (o *keyOrder) place(k KeyPair) keyPlace {
	p, placed := o.places[k.Key]
	if placed {
		return p
	}
	if strings.HasPrefix(k.Key, o.namespaces) {
		// Nothing new is admitted to a missing namespace, so no controller replaces what is about to come back.
		p.after = math.MaxInt64
	} else if k.Then.UID == "" {
		p.after = k.Then.Created
	}
	o.places[k.Key] = p // Owners may form a ring.
	for _, owner := range k.Then.Owners {
		var above keyPlace // An owner outside the selection holds nothing back.
		if object, found := o.objects[owner.UID]; found {
			above = o.place(object)
		} else if o.unreadable[owner.Name] {
			above.after = k.Then.Created
		}
		p = keyPlace{max(p.after, above.after), max(p.depth, above.depth+1)}
	}
	o.places[k.Key] = p
	return p
}

// waitBefore is asked of each key in its turn. A controller that sees a namespace before its objects makes them anew.
// A garbage collector that sees a Pod before its ReplicaSet checks that one's owner against the deletions
// that it remembers, and deletes the ReplicaSet.
func (o *keyOrder) waitBefore(k KeyPair) (wait time.Duration) {
	isNamespace := strings.HasPrefix(k.Key, o.namespaces)
	if isNamespace && o.unseen || slices.ContainsFunc(k.Then.Owners, func(owner Owner) bool { return o.unseenOwned[owner.UID] }) {
		wait, o.unseen = controllerLag, false
		clear(o.unseenOwned)
	}
	o.unseen = o.unseen || !isNamespace
	if len(k.Then.Owners) > 0 {
		o.unseenOwned[k.Then.UID] = true
	}
	return wait
}
