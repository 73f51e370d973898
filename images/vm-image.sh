#!/bin/sh
# Builds a Debian disk image that holds etcdboot, with its kernel and initrd beside it. Needs root.
#
#   vm-image.sh DEB OUT [FILES]     FILES is a directory to copy over the image's /
set -eu

images=$(dirname "$(realpath "$0")")
deb=${1:?usage: vm-image.sh DEB OUT [FILES]}
out=${2:?usage: vm-image.sh DEB OUT [FILES]}
files=${3:-}

debian=$("$images/debian-root.sh" vm)
mkdir -p "$out"
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
mkdir "$work/upper" "$work/work" "$work/root"

# The mounts end with the namespace, whatever happens.
export images deb out files debian work
# shellcheck disable=SC2016 # the inner shell expands these
unshare --mount --net --pid --fork --propagation private sh -euc '
	root=$work/root
	mount -t overlay overlay -o "lowerdir=$debian,upperdir=$work/upper,workdir=$work/work" "$root"
	echo "LABEL=root / ext4 defaults 0 1" >"$root/etc/fstab"
	if [ -n "$files" ]; then
		tar -C "$files" -c . | tar -C "$root" -x --no-same-owner --no-overwrite-dir --keep-directory-symlink
	fi

	mount -t proc proc "$root/proc"
	mount -t tmpfs tmpfs "$root/tmp"
	cp "$images/provision.sh" "$root/tmp/provision.sh"
	cp "$deb" "$root/tmp/etcdboot.deb"
	env -i PATH=/usr/sbin:/usr/bin chroot "$root" /tmp/provision.sh /tmp/etcdboot.deb
	umount "$root/tmp" "$root/proc"

	cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
	cp "$root"/boot/initrd.img-* "$out/initrd.img"
	rm -f "$out/root.img"
	mkfs.ext4 -q -L root -d "$root" "$out/root.img" 4G'
