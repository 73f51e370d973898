# Installing, packaging and imaging. The Makefile includes this.

DESTDIR ?= /
PREFIX  ?= /usr
ARCHS   ?= amd64 arm64
DIST    ?= dist
# A directory that `make image` copies over the image's /, such as one holding etc/etcdboot/config.yaml.
IMAGE_FILES ?=

HOST_ARCH = $(shell go env GOHOSTARCH)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null)

.PHONY: install package image test-vm

install: build
	mkdir -p '$(DESTDIR)'
	bin/etcdboot install --root '$(DESTDIR)' --prefix '$(PREFIX)'

package: build
	rm -f '$(DIST)'/etcdboot_* '$(DIST)/SHA256SUMS'
	set -e; for arch in $(ARCHS); do \
		binary=bin/etcdboot; \
		if [ $$arch != $(HOST_ARCH) ]; then \
			binary=bin/etcdboot-$$arch; \
			GOARCH=$$arch go build -ldflags '$(LDFLAGS)' -o $$binary ./agent/cmd/etcdboot; \
		fi; \
		SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) go run ./images/packager \
			-agent bin/etcdboot -binary $$binary -arch $$arch -version '$(VERSION)' -out '$(DIST)'; \
	done

image:
	$(MAKE) package ARCHS=$(HOST_ARCH)
	images/vm-image.sh '$(DIST)'/etcdboot_*.deb '$(DIST)/image' '$(IMAGE_FILES)'

test-vm: build test-packages
	command -v qemu-system-x86_64 >/dev/null || apt-get install -y --no-install-recommends qemu-system-x86
	ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' CI=true go test -tags vm -v -count=1 -timeout 4h -run '^TestVM.*$(RUN)' ./agent/test/e2e/boot
