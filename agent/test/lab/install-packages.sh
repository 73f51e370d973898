#!/bin/sh
# Installs the Debian packages in packages.d that this machine lacks. Without root or apt it only names them.
set -eu
command -v dpkg-query >/dev/null || exit 0

missing=
for package in $(sed 's/#.*//' "$(dirname "$0")"/packages.d/*.txt | sort -u); do
	dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done

if [ "$(id -u)" != 0 ]; then
	[ -z "$missing" ] || echo "Not root, so not installing:$missing"
	exit 0
fi
# The tests download packages too, so they need the lists even when nothing is missing.
if [ -n "$missing" ] || [ -z "$(apt-cache madison dpkg)" ]; then
	apt-get -qq update
fi
if [ -n "$missing" ]; then
	echo "Installing:$missing"
	# shellcheck disable=SC2086 # a list of words
	DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $missing </dev/null >/dev/null
fi
