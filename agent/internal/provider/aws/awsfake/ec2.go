package awsfake

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// pageSize is tiny, so that a caller that ignores NextToken misses something.
const pageSize = 2

func (c *Cloud) attachVolume(r *request) (string, *failure) {
	return leaf("status", "attaching"), c.attach(r, r.FormValue("Device"), "InvalidVolume.NotFound", "VolumeInUse")
}

func (c *Cloud) attachInterface(r *request) (string, *failure) {
	return leaf("attachmentId", "eni-attach-1"), c.attach(r, r.FormValue("DeviceIndex"), "InvalidNetworkInterfaceID.NotFound", "InvalidNetworkInterface.InUse")
}

func (c *Cloud) attach(r *request, position, notFound, inUse string) *failure {
	index := slices.IndexFunc(c.devices, func(d *Device) bool { return d.ID == r.Resource && !d.deleted })
	if index < 0 {
		return fail(notFound, "'%s' does not exist.", r.Resource)
	}
	d, instance := c.devices[index], c.instances[r.FormValue("InstanceId")]
	switch {
	case instance == nil || instance.terminated:
		return fail("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", r.FormValue("InstanceId"))
	case d.Zone != instance.Zone:
		return fail("InvalidVolume.ZoneMismatch", "'%s' is not in the same availability zone as instance '%s'", d.ID, instance.ID)
	case d.now().holder != nil && !d.MultiAttach:
		return fail(inUse, "%s is already attached to an instance", d.ID)
	case position == "" || position == "0" ||
		slices.ContainsFunc(c.devices, func(o *Device) bool { return o.now().holder == instance && o.now().position == position }):
		return fail("InvalidParameterValue", "Invalid value '%s' for unixDevice. Attachment point %s is already in use", position, position)
	}
	d.beginAttach(instance, position)
	return nil
}

// listDevices describes the matching volumes or interfaces as they were a moment ago.
func (c *Cloud) listDevices(r *request, set string, interfaces bool, describe func(*Device, attachment, string) string) (string, *failure) {
	moment := time.Now().Add(-rand.N(c.options.Lag + 1))
	items := map[string]string{}
	for _, d := range c.devices {
		a, holder := d.at(moment), ""
		if a.holder != nil {
			holder = a.holder.ID
		}
		match, failed := matches(r, d.Tags, map[string]string{"attachment.instance-id": holder, "availability-zone": d.Zone})
		if failed != nil {
			return "", failed
		}
		if items[d.ID] = ""; match && interfaces == (d.MAC != "") && !d.deleted && asksFor(r, d.ID) {
			status := map[bool]string{true: "available", false: "in-use"}[holder == ""]
			state := leaf("instanceId", holder) + leaf("status", map[bool]string{true: "attached", false: "attaching"}[a.attached])
			items[d.ID] = leaf("availabilityZone", d.Zone) + leaf("status", status) + tagSet(d.Tags) + describe(d, a, state)
		}
	}
	return page(r, set, items), nil
}

func (c *Cloud) describeVolumes(r *request) (string, *failure) {
	return c.listDevices(r, "volumeSet", false, func(d *Device, a attachment, state string) string {
		text := leaf("volumeId", d.ID) + leaf("multiAttachEnabled", strconv.FormatBool(d.MultiAttach))
		if a.holder != nil {
			text += element("attachmentSet", element("item", state, leaf("device", a.position)))
		}
		return text
	})
}

func (c *Cloud) describeInterfaces(r *request) (string, *failure) {
	return c.listDevices(r, "networkInterfaceSet", true, func(d *Device, a attachment, state string) string {
		text := leaf("networkInterfaceId", d.ID) + leaf("macAddress", d.MAC) + leaf("privateIpAddress", d.Address.Addr().String())
		if a.holder != nil {
			text += element("attachment", state, leaf("deviceIndex", a.position))
		}
		return text
	})
}

func (c *Cloud) describeInstances(r *request) (string, *failure) {
	items := map[string]string{}
	for _, i := range c.instances {
		match, failed := matches(r, i.Tags, map[string]string{"instance-id": i.ID})
		if failed != nil {
			return "", failed
		}
		state := element("instanceState", leaf("name", "running")) + leaf("privateIpAddress", i.Address)
		if i.terminated {
			state = element("instanceState", leaf("name", "terminated"))
		}
		if match && asksFor(r, i.ID) {
			items[i.ID] = element("instancesSet", element("item", leaf("instanceId", i.ID), state, tagSet(i.Tags)))
		}
	}
	return page(r, "reservationSet", items), nil
}

func (c *Cloud) describeTags(r *request) (string, *failure) {
	items := map[string]string{}
	for _, i := range c.instances {
		for key, value := range i.Tags {
			match, failed := matches(r, nil, map[string]string{"resource-id": i.ID, "resource-type": "instance", "key": key})
			if failed != nil {
				return "", failed
			}
			if match {
				items[i.ID+key] = leaf("resourceId", i.ID) + leaf("resourceType", "instance") + leaf("key", key) + leaf("value", value)
			}
		}
	}
	return page(r, "tagSet", items), nil
}

// listedIDs are the volumes or instances that a request names.
func listedIDs(r *request) (ids []string) {
	for name, values := range r.Form {
		if strings.HasPrefix(name, "VolumeId.") || strings.HasPrefix(name, "InstanceId.") {
			ids = append(ids, values...)
		}
	}
	return ids
}

func asksFor(r *request, id string) bool {
	ids := listedIDs(r)
	return ids == nil || slices.Contains(ids, id)
}

// matches applies every filter of a request, and refuses one that it does not know.
func matches(r *request, tags, fields map[string]string) (bool, *failure) {
	match := true
	for n := 1; r.Form.Has(fmt.Sprintf("Filter.%d.Name", n)); n++ {
		name := r.FormValue(fmt.Sprintf("Filter.%d.Name", n))
		have, present := fields[name]
		if key, isTag := strings.CutPrefix(name, "tag:"); isTag {
			have, present = tags[key]
		} else if !present && name != "tag-key" {
			return false, fail("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		found := false
		for v := 1; r.Form.Has(fmt.Sprintf("Filter.%d.Value.%d", n, v)); v++ {
			want := r.FormValue(fmt.Sprintf("Filter.%d.Value.%d", n, v))
			_, hasKey := tags[want]
			found = found || name == "tag-key" && hasKey || present && (want == have || want == "*")
		}
		match = match && found
	}
	return match, nil
}

// page returns the next non-empty items, in an order that means nothing.
func page(r *request, set string, items map[string]string) string {
	rank := func(id string) string { return fmt.Sprintf("%08x%s", crc32.ChecksumIEEE([]byte(id)), id) }
	var shown []string
	var last, next string
	for _, id := range slices.SortedFunc(maps.Keys(items), func(a, b string) int { return strings.Compare(rank(a), rank(b)) }) {
		if items[id] == "" || rank(id) <= r.FormValue("NextToken") {
			continue
		}
		// EC2 does not page what is asked for by ID.
		if len(shown) == pageSize && listedIDs(r) == nil {
			next = leaf("nextToken", last)
			break
		}
		shown, last = append(shown, element("item", items[id])), rank(id)
	}
	return element(set, shown...) + next
}
