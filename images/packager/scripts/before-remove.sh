#!/bin/sh
# Stops the agent only. A running etcd, its data and the configuration stay.
set -e

case "$1" in
remove | 0) ;; # dpkg, rpm
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl stop etcdboot.service
fi
if command -v systemctl >/dev/null; then
	systemctl disable etcdboot.service
fi
