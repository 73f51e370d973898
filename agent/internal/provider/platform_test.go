package provider

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

var auto = config.Source{Platform: config.PlatformAuto}

func TestEveryPlatformKeepsTheContract(t *testing.T) {
	for name, p := range map[string]struct {
		platform config.Platform
		// identityOnly platforms have neither tags nor user-data.
		identityOnly bool
		up           func(*testing.T, hostfs.Root, machine)
		down         func(*testing.T, hostfs.Root)
	}{
		"aws": {
			platform: config.PlatformAWS,
			up:       func(t *testing.T, _ hostfs.Root, m machine) { useAWS(t, fakeIMDS(m), status(http.StatusForbidden)) },
			down: func(t *testing.T, _ hostfs.Root) {
				useAWS(t, status(http.StatusServiceUnavailable), status(http.StatusForbidden))
			},
		},
		"aws with tags off in IMDS": {
			platform: config.PlatformAWS,
			up: func(t *testing.T, _ hostfs.Root, m machine) {
				useAWS(t, fakeIMDS(machine{userData: m.userData}), fakeDescribeTags(m.tags))
			},
			down: func(t *testing.T, _ hostfs.Root) {
				useAWS(t, status(http.StatusForbidden), status(http.StatusForbidden))
			},
		},
		"tinkerbell": {
			platform: config.PlatformTinkerbell,
			up:       func(t *testing.T, root hostfs.Root, m machine) { useTinkerbell(t, root, fakeTinkerbell(m)) },
			down:     func(t *testing.T, root hostfs.Root) { useTinkerbell(t, root, http.NotFound) },
		},
		"cloud-init": {
			platform: config.PlatformCloudInit,
			up:       useCloudInit,
			down:     func(t *testing.T, root hostfs.Root) { write(t, root, cloudInitEnabled, "") },
		},
		"afterburn": {
			platform: config.PlatformAfterburn, identityOnly: true,
			up: func(t *testing.T, root hostfs.Root, _ machine) {
				write(t, root, afterburnFile, "AFTERBURN_AWS_PUBLIC_HOSTNAME=x\nAFTERBURN_AWS_HOSTNAME="+hostname+"\nAFTERBURN_AWS_INSTANCE_ID="+instanceID+"\n")
			},
			down: func(*testing.T, hostfs.Root) {},
		},
		"flatcar": {
			platform: config.PlatformAfterburn, identityOnly: true,
			up: func(t *testing.T, root hostfs.Root, _ machine) {
				write(t, root, flatcarFile, "COREOS_EC2_HOSTNAME="+hostname+"\nCOREOS_EC2_INSTANCE_ID="+instanceID+"\n")
			},
			down: func(*testing.T, hostfs.Root) {},
		},
	} {
		check := func(m machine, role Role, member string) func(*testing.T) {
			return func(t *testing.T) {
				root := emptyRoot(t)
				p.up(t, root, m)
				got, err := Read(t.Context(), root, auto)
				id := got.Identity
				if err != nil || id.Platform != p.platform || id.InstanceID != instanceID || id.Hostname != hostname || id.Role() != role ||
					id.Member() != member || !maps.Equal(id.Tags, m.tags) || string(got.UserData) != m.userData {
					t.Errorf("got %+v, %v", got, err)
				}
			}
		}
		t.Run(name+"/untagged", check(machine{tags: map[string]string{}}, RoleUnset, ""))
		if !p.identityOnly {
			t.Run(name+"/member", check(machine{map[string]string{RoleTag: "etcd", MemberTag: "b", "note": "a=b"}, "\x1f\x8b\x00 \n"}, RoleEtcd, "b"))
			t.Run(name+"/worker", check(machine{tags: map[string]string{RoleTag: "worker"}}, RoleOther, ""))
		}
		t.Run(name+"/down", func(t *testing.T) {
			root := emptyRoot(t)
			p.down(t, root)
			got, err := Read(t.Context(), root, config.Source{Platform: p.platform})
			if err == nil || got.Identity.Role() != RoleUnknown || got.Identity.Platform != p.platform {
				t.Errorf("got %+v, %v; want an unknown role", got, err)
			}
		})
	}
}

func TestASilentTokenRequestNamesTheHopLimit(t *testing.T) {
	root := emptyRoot(t)
	useAWS(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, status(http.StatusForbidden))
	if _, err := Read(t.Context(), root, auto); err == nil || !strings.Contains(err.Error(), "--http-put-response-hop-limit 2") {
		t.Errorf("got %v", err)
	}
}

func TestUnreadableTagsAreNeverGuessed(t *testing.T) {
	tagged := fakeIMDS(machine{map[string]string{RoleTag: "etcd"}, "data"})
	for name, metadata := range map[string]http.HandlerFunc{
		"off in IMDS": fakeIMDS(machine{userData: "data"}),
		"listed but late": func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, RoleTag) {
				http.NotFound(w, r)
			} else {
				tagged(w, r)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := emptyRoot(t)
			useAWS(t, metadata, status(http.StatusForbidden))
			got, err := Read(t.Context(), root, auto)
			if err != nil || got.Identity.Role() != RoleUnknown || string(got.UserData) != "data" || got.Identity.Zone != "eu-west-1a" {
				t.Fatalf("got %+v, %v", got, err)
			}
			for _, wayOut := range []string{"ec2:DescribeTags", "--instance-metadata-tags enabled", "--member", "platform: none"} {
				if !strings.Contains(got.Identity.TagsErr.Error(), wayOut) {
					t.Errorf("%v does not mention %s", got.Identity.TagsErr, wayOut)
				}
			}
		})
	}
}

func TestTinkerbellLeavesUnsetFieldsEmpty(t *testing.T) {
	source := config.Source{Platform: config.PlatformAuto, TinkerbellURL: serve(t, status(http.StatusOK)) + "/2009-04-04"}
	got, err := Read(t.Context(), emptyRoot(t), source)
	if id := got.Identity; err != nil || id.Platform != config.PlatformTinkerbell || id.InstanceID != "" || id.Role() != RoleUnset {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := Read(t.Context(), emptyRoot(t), config.Source{Platform: config.PlatformTinkerbell}); err == nil || !strings.Contains(err.Error(), "metadataURL") {
		t.Errorf("with no address: got %v", err)
	}
}

func TestCloudInitTagForms(t *testing.T) {
	for _, metaData := range []string{
		`{"tags": ["x", "etcdboot:member=1"]}`,
		`{"tags": "etcdboot:member=1"}`,
		`{"tags": {"etcdboot:member": 1, "instance": "large"}}`,
		`{"tags": {"instance": {"etcdboot:member": "1"}}}`,
		`{"meta": {"etcdboot:member": "1"}}`,
	} {
		root := emptyRoot(t)
		write(t, root, cloudInitData, `{"ds": {"meta_data": `+metaData+`}}`)
		write(t, root, cloudInitUserData, "")
		if got, err := Read(t.Context(), root, auto); err != nil || got.Identity.Member() != "1" {
			t.Errorf("%s: got %+v, %v", metaData, got, err)
		}
	}
}

func TestDetect(t *testing.T) {
	for _, test := range []struct {
		file, text string
		want       config.Platform
	}{
		{"/sys/class/dmi/id/sys_vendor", "Amazon EC2\n", config.PlatformAWS},
		{"/sys/class/dmi/id/bios_version", "4.11.amazon\n", config.PlatformAWS},
		{"/proc/cmdline", "ro flatcar.oem.id=ec2\n", config.PlatformAWS},
		{cloudInitEnabled, "", config.PlatformCloudInit},
		{"/sys/class/dmi/id/sys_vendor", "QEMU\n", config.PlatformNone},
		{"/sys/class/dmi/id/product_uuid", "ec2a3b4c-0000\n", config.PlatformNone},
		{"/run/cloud-init/disabled", "", config.PlatformNone},
	} {
		root := emptyRoot(t)
		write(t, root, test.file, test.text)
		if got := Detect(root, auto); got != test.want {
			t.Errorf("%s holding %q: got %s, want %s", test.file, test.text, got, test.want)
		}
	}
}

func TestRoleTags(t *testing.T) {
	for tags, want := range map[string]Role{
		"Name=x":                                  RoleUnset,
		"etcdboot:role=":                          RoleUnset,
		"etcdboot:role=etcd":                      RoleEtcd,
		"etcdboot:role=Control-Plane":             RoleEtcd,
		"etcdboot:role=worker,master":             RoleEtcd,
		"etcdboot:role=worker k8s.io/role/master": RoleOther,
		"k8s.io/role/control-plane=1":             RoleEtcd,
		"k8s.io/role/master=1 k8s.io/role/node=1": RoleEtcd,
		"k8s.io/role/node=1":                      RoleOther,
		"kube-aws:role=etcd":                      RoleEtcd,
		"kube-aws:role=controller":                RoleOther,
	} {
		if got := (Identity{Tags: parseTags(strings.Fields(tags))}).Role(); got != want {
			t.Errorf("%s: got %s, want %s", tags, got, want)
		}
	}
}
