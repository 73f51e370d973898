#!/bin/sh
# A first installation enables the agent but does not start it: the system may be an image.
set -e

case "$1:${2:-}" in
configure: | 1:) first=true ;; # dpkg, rpm
*) first=false ;;
esac

if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers etcdboot.conf
elif ! id etcd >/dev/null 2>&1 && command -v useradd >/dev/null; then
	useradd --system --user-group --no-create-home --home-dir / --shell /sbin/nologin --comment 'etcd key-value store' etcd
fi
if $first && command -v systemctl >/dev/null; then
	systemctl enable etcdboot.service
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart --no-block etcdboot.service
fi
