package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// unitSite is three machines whose systemd runs an etcd that etcdboot did not set up.
type unitSite struct {
	*lab.Cluster
	t *testing.T
}

// caDir holds the lab's CA, for a layout to copy or to sign with.
const caDir = "/root/ca"

func newUnitSite(t *testing.T, members int) unitSite {
	t.Parallel()
	s := unitSite{lab.New(t, lab.Options{Members: members, Systemd: true}), t}
	for _, n := range s.Nodes {
		n.WriteFile("/etc/hostname", n.Name+"\n")
		n.Shell(`mv /etc/etcdboot/pki "$1" && rm /etc/etcdboot/config.yaml && chmod 644 /etc/hosts`, caDir)
		n.WriteFile("/etc/etcdboot/config.d/platform.yaml", "platform: none")
	}
	return s
}

// write fills in {name}, {address} and {cluster}, the members at a peer URL such as "https://%s:2380".
func (s unitSite) write(n *lab.Node, file, peerURL, text string) {
	var members []string
	for _, other := range s.Nodes {
		members = append(members, other.Name+"="+fmt.Sprintf(peerURL, other.Address))
	}
	n.WriteFile(file, strings.NewReplacer("{name}", n.Name, "{address}", n.Address, "{cluster}", strings.Join(members, ",")).Replace(text))
	n.Shell(`chmod 644 "$1"`, file)
}

const tlsPeers = "https://%s:2380"

// sign writes BASE.pem and BASE-key.pem with openssl.
func (s unitSite) sign(n *lab.Node, base, usage string) {
	n.Shell(`mkdir -p "$(dirname "$1")"
		openssl req -x509 -newkey rsa:2048 -nodes -keyout "$1-key.pem" -out "$1.pem" -subj "/CN=$(basename "$1")" -CA "$4/ca.crt" -CAkey "$4/ca.key" \
			-addext basicConstraints=CA:FALSE -addext "extendedKeyUsage=$2" -addext "subjectAltName=DNS:localhost,DNS:etcd.kube-system.svc,IP:127.0.0.1,IP:$3"`,
		base, usage, n.Address, caDir)
}

func (s unitSite) startUnits(n *lab.Node, units ...string) {
	n.Shell(`systemctl daemon-reload && systemctl enable --now --no-block "$@"`, units...)
}

// kubespray follows roles/etcd of kubernetes-sigs/kubespray at 46dbdd3, with a metrics port and the events cluster.
// Only the election is quicker.
func (s unitSite) kubespray(n *lab.Node) {
	const dir = "/etc/ssl/etcd/ssl"
	n.Install(need.Etcd(s.t, "3.5.36"), lab.EtcdBinary)
	s.sign(n, dir+"/member-"+n.Name, "clientAuth,serverAuth")
	s.sign(n, dir+"/admin-"+n.Name, "clientAuth,serverAuth")
	n.Shell(`cp "$2/ca.crt" "$1/ca.pem"; cp "$2/ca.key" "$1/ca-key.pem"; chown -R etcd:root "$1"; chmod -R 700 "$1"`, dir, caDir)
	const common = `ETCD_INITIAL_CLUSTER_STATE=new
ETCD_METRICS=basic
ETCD_ELECTION_TIMEOUT=1500
ETCD_HEARTBEAT_INTERVAL=250
ETCD_NAME={name}
ETCD_PROXY=off
ETCD_INITIAL_CLUSTER={cluster}
ETCD_AUTO_COMPACTION_RETENTION=8
ETCD_SNAPSHOT_COUNT=100000
ETCD_QUOTA_BACKEND_BYTES=2147483648
ETCD_MAX_REQUEST_BYTES=1572864

# TLS settings
ETCD_TRUSTED_CA_FILE=/etc/ssl/etcd/ssl/ca.pem
ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-{name}.pem
ETCD_KEY_FILE=/etc/ssl/etcd/ssl/member-{name}-key.pem
ETCD_CLIENT_CERT_AUTH=true
ETCD_PEER_TRUSTED_CA_FILE=/etc/ssl/etcd/ssl/ca.pem
ETCD_PEER_CERT_FILE=/etc/ssl/etcd/ssl/member-{name}.pem
ETCD_PEER_KEY_FILE=/etc/ssl/etcd/ssl/member-{name}-key.pem
ETCD_PEER_CLIENT_CERT_AUTH=True
`
	s.write(n, "/etc/etcd.env", tlsPeers, common+`ETCD_DATA_DIR=/var/lib/etcd
ETCD_ADVERTISE_CLIENT_URLS=https://{address}:2379
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://{address}:2380
ETCD_LISTEN_METRICS_URLS=http://{address}:2381,http://127.0.0.1:2381
ETCD_LISTEN_CLIENT_URLS=https://{address}:2379,https://127.0.0.1:2379
ETCD_INITIAL_CLUSTER_TOKEN=k8s_etcd
ETCD_LISTEN_PEER_URLS=https://{address}:2380
ETCD_LOG_LEVEL=info
ETCD_MAX_SNAPSHOTS=5
ETCD_MAX_WALS=5
ETCDCTL_ENDPOINTS=https://127.0.0.1:2379
ETCDCTL_CACERT=/etc/ssl/etcd/ssl/ca.pem
ETCDCTL_KEY=/etc/ssl/etcd/ssl/admin-{name}-key.pem
ETCDCTL_CERT=/etc/ssl/etcd/ssl/admin-{name}.pem
ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=True
ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s
`)
	s.write(n, "/etc/etcd-events.env", "https://%s:2382", common+`ETCD_DATA_DIR=/var/lib/etcd-events
ETCD_ADVERTISE_CLIENT_URLS=https://{address}:2383
ETCD_INITIAL_ADVERTISE_PEER_URLS=https://{address}:2382
ETCD_LISTEN_CLIENT_URLS=https://{address}:2383,https://127.0.0.1:2383
ETCD_INITIAL_CLUSTER_TOKEN=k8s_events_etcd
ETCD_LISTEN_PEER_URLS=https://{address}:2382
`)
	n.Shell(`sed -i -e '/^ETCD_NAME=/s/$/-events/' -e '/^ETCD_INITIAL_CLUSTER=/s/=https/-events=https/g' /etc/etcd-events.env`)
	for _, name := range []string{"etcd", "etcd-events"} {
		s.write(n, "/etc/systemd/system/"+name+".service", tlsPeers, `[Unit]
Description=etcd
After=network.target

[Service]
Type=notify
User=root
EnvironmentFile=/etc/`+name+`.env
ExecStart=/usr/local/bin/etcd
NotifyAccess=all
Restart=always
RestartSec=10s
LimitNOFILE=40000

[Install]
WantedBy=multi-user.target
`)
	}
	s.startUnits(n, "etcd", "etcd-events")
}

// hardWay follows chapter 7 of kelseyhightower/kubernetes-the-hard-way at 79a3f79. The CA's key is not in /etc/etcd.
func (s unitSite) hardWay(n *lab.Node) {
	n.Install(need.Etcd(s.t, "3.5.36"), lab.EtcdBinary)
	s.sign(n, "/etc/etcd/kubernetes", "clientAuth,serverAuth")
	n.Shell(`cp "$1/ca.crt" /etc/etcd/ca.pem; mkdir -m 700 /var/lib/etcd`, caDir)
	s.write(n, "/etc/systemd/system/etcd.service", tlsPeers, `[Service]
Type=notify
ExecStart=/usr/local/bin/etcd \
  --name {name} \
  --cert-file=/etc/etcd/kubernetes.pem \
  --key-file=/etc/etcd/kubernetes-key.pem \
  --peer-cert-file=/etc/etcd/kubernetes.pem \
  --peer-key-file=/etc/etcd/kubernetes-key.pem \
  --trusted-ca-file=/etc/etcd/ca.pem \
  --peer-trusted-ca-file=/etc/etcd/ca.pem \
  --peer-client-cert-auth \
  --client-cert-auth \
  --initial-advertise-peer-urls https://{address}:2380 \
  --listen-peer-urls https://{address}:2380 \
  --listen-client-urls https://{address}:2379,https://127.0.0.1:2379 \
  --advertise-client-urls https://{address}:2379 \
  --initial-cluster-token etcd-cluster-0 \
  --initial-cluster {cluster} \
  --initial-cluster-state new \
  --data-dir=/var/lib/etcd
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
`)
	s.startUnits(n, "etcd")
}

// ansibleRole follows the defaults of githubixx/ansible-role-etcd at e9facfc.
func (s unitSite) ansibleRole(n *lab.Node) {
	n.Install(need.Etcd(s.t, "3.5.36"), lab.EtcdBinary)
	s.sign(n, "/etc/etcd/cert-etcd-server", "clientAuth,serverAuth")
	s.sign(n, "/etc/etcd/cert-etcd-peer", "clientAuth,serverAuth")
	n.Shell(`cd /etc/etcd; cp "$1/ca.crt" ca-etcd.pem; cp "$1/ca.key" ca-etcd-key.pem
		chgrp -R etcd .; chmod 750 .; chmod 640 *; install -d -m 700 -o etcd -g etcd /var/lib/etcd`, caDir)
	s.write(n, "/etc/systemd/system/etcd.service", tlsPeers, `[Service]
User=etcd
Group=etcd
ProtectHome=true
PrivateTmp=true
ProtectSystem=full
ProtectKernelModules=true
ProtectKernelTunables=true
ProtectControlGroups=true
CapabilityBoundingSet=~CAP_SYS_PTRACE
ExecStart=/usr/local/bin/etcd \
  --advertise-client-urls="https://{address}:2379" \
  --auto-compaction-retention="0" \
  --cert-file="/etc/etcd/cert-etcd-server.pem" \
  --client-cert-auth="true" \
  --data-dir="/var/lib/etcd" \
  --election-timeout="1000" \
  --enable-v2="true" \
  --heartbeat-interval="100" \
  --initial-advertise-peer-urls="https://{address}:2380" \
  --initial-cluster="{cluster}" \
  --initial-cluster-state="new" \
  --initial-cluster-token="etcd-cluster-0" \
  --key-file="/etc/etcd/cert-etcd-server-key.pem" \
  --listen-client-urls="https://{address}:2379,https://127.0.0.1:2379" \
  --listen-peer-urls="https://{address}:2380" \
  --log-outputs="systemd/journal" \
  --logger="zap" \
  --max-snapshots="5" \
  --max-wals="5" \
  --name="{name}" \
  --peer-cert-file="/etc/etcd/cert-etcd-peer.pem" \
  --peer-client-cert-auth="true" \
  --peer-key-file="/etc/etcd/cert-etcd-peer-key.pem" \
  --peer-trusted-ca-file="/etc/etcd/ca-etcd.pem" \
  --quota-backend-bytes="0" \
  --snapshot-count="100000" \
  --trusted-ca-file="/etc/etcd/ca-etcd.pem" \
  --wal-dir=""
Restart=on-failure
RestartSec=5
Type=notify

[Install]
WantedBy=multi-user.target
`)
	s.startUnits(n, "etcd")
}

// ownUnit is what an administrator might write: a template under /usr/lib with a drop-in, a shell in between, a user of its own,
// and etcd's sample configuration file with its empty data-dir. The server's certificate is no client's.
func (s unitSite) ownUnit(n *lab.Node) {
	n.Install(need.Etcd(s.t, "3.5.36"), lab.EtcdBinary)
	s.sign(n, "/srv/store/server", "serverAuth")
	s.sign(n, "/srv/store/peer", "clientAuth,serverAuth")
	s.write(n, "/etc/store/prod.yml", tlsPeers, `name: '{name}'
data-dir:
wal-dir:
snapshot-count: 7000
listen-peer-urls: https://0.0.0.0:2380
listen-client-urls: https://0.0.0.0:2379,https://0.0.0.0:4001
initial-advertise-peer-urls: https://{address}:2380
advertise-client-urls: https://{address}:2379
initial-cluster: {cluster}
initial-cluster-token: 'etcd-cluster-0'
strict-reconfig-check: false
proxy: 'off'
proxy-failure-wait: 5000
client-transport-security: {cert-file: server.pem, key-file: server-key.pem, client-cert-auth: true, trusted-ca-file: ca.pem, auto-tls: false}
peer-transport-security: {cert-file: peer.pem, key-file: peer-key.pem, client-cert-auth: true, trusted-ca-file: ca.pem, auto-tls: false}
log-outputs: [stderr]
force-new-cluster: false
auto-compaction-retention: "1"
`)
	s.write(n, "/usr/lib/systemd/system/store@.service", tlsPeers, `[Service]
User=store
WorkingDirectory=/srv/store
ExecStart=/bin/false
ExecStopPost=+/usr/bin/touch /run/store-stopped
Nice=1

[Install]
WantedBy=multi-user.target
`)
	s.write(n, "/etc/systemd/system/store@prod.service.d/override.conf", tlsPeers, `[Service]
Environment=SETTINGS=/etc/store/%i.yml ETCD_NAME=ignored
ExecStart=
ExecStart=/bin/bash -c "GOMAXPROCS=$(expr 1 + 2) etcd --config-file ${SETTINGS} | cat"
Nice=3
`)
	n.Shell(`useradd --system store; cp "$1/ca.crt" /srv/store/ca.pem; chown -R store: /srv/store`, caDir)
	s.startUnits(n, "store@prod")
}
