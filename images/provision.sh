#!/bin/sh
# Bakes etcdboot into the system that runs this, as the last step of building an image.
# Packer, `make image` and the boot tests all use it.
#
#   provision.sh PACKAGE [CONFIG]     PACKAGE is a .deb or an .rpm
set -eu

package=${1:?usage: provision.sh PACKAGE [CONFIG]}
config=${2:-}

case $package in
*.deb) dpkg --install "$package" ;;
*.rpm) rpm --upgrade --replacepkgs "$package" ;;
*) echo "$package is neither a .deb nor an .rpm; 'make package' builds both" >&2; exit 2 ;;
esac

if [ -n "$config" ]; then
	etcdboot install --config "$config"
fi

# Every machine made from the image must get an identity of its own.
if command -v cloud-init >/dev/null; then
	cloud-init clean --logs
fi
: >/etc/machine-id
rm -f /var/lib/dbus/machine-id

etcdboot install --check
