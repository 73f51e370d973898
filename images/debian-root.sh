#!/bin/sh
# Prints the path of a cached Debian root, building it first if need be. Needs root.
#
#   debian-root.sh nspawn   systemd, cloud-init, Ignition and podman, for the boot tests
#   debian-root.sh vm       systemd, cloud-init, a kernel and containerd, for `make image`
#
# The root is shared: use it as the lower layer of an overlay, or copy it.
set -eu

suite=bookworm
packages=systemd,systemd-sysv,dbus,udev,e2fsprogs,iproute2,procps,cloud-init,runc,curl
case ${1:-} in
nspawn) packages=$packages,ignition,podman ;;
vm) packages=$packages,linux-image-cloud-amd64,initramfs-tools,containerd,iptables,xfsprogs ;;
*) echo "usage: $0 nspawn|vm" >&2; exit 2 ;;
esac

cache=${XDG_CACHE_HOME:-$HOME/.cache}/etcdboot-lab
root=$cache/debian-$1-$(echo "$suite $packages" | sha256sum | cut -c1-8)
mkdir -p "$cache"
exec 9>"$root.lock"
flock 9

if [ ! -d "$root" ]; then
	# shellcheck disable=SC2016 # apt expands $(REPO_URI)
	mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
	rm -rf --one-file-system "$root.partial"
	unshare --mount --propagation private mmdebstrap --mode=root --variant=apt --include="$packages" \
		--aptopt='Acquire::Check-Valid-Until "false"' \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
		"$suite" "$root.partial" "${mirror:-http://deb.debian.org/debian}" >&2 9>&-
	# mmdebstrap copies these from the build host.
	: >"$root.partial/etc/resolv.conf"
	echo localhost >"$root.partial/etc/hostname"
	printf '127.0.0.1 localhost\n::1 localhost\n' >"$root.partial/etc/hosts"
	mv "$root.partial" "$root"
fi
echo "$root"
