export CGO_ENABLED := 0

MODULE  := github.com/etcdboot/etcdboot
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS  = -s -w -X $(MODULE)/agent/internal/cli.version=$(VERSION)

# What `make test` runs, as in: make test PACKAGES=./agent/test/e2e RUN=LostDisk
# The cluster tests take longest, so they start first and the other packages run beside them.
PACKAGES ?= ./agent/test/e2e ./...
RUN      ?= .
# Cluster tests mostly wait, so more of them run at once than there are cores. need.CPU holds them back on a busy host.
PARALLEL ?= 12
# How many faults and mistakes `make soak` deals for each recovery policy; 0 tries each card alone.
FAULTS         ?= 500
SYSTEMD_FAULTS ?= 100
# SEED repeats an earlier run's choices. CARDS picks cards by name, and ONLY clusters, such as process/auto.
SEED ?= $(shell date +%s)
# LEAN gives each agent and etcd one thread, which saves CPU. After FOR, such as 40m, no further cluster begins.
LEAN ?= true
FOR  ?= 0

LINTER_MODULE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

.PHONY: build demo test test-packages race race-build lint soak clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/etcdboot ./agent/cmd/etcdboot

demo: build
	bin/etcdboot demo

test-packages:
	@agent/test/lab/install-packages.sh

# `make lint` runs all of vet. go test's own part of it would type-check every dependency once more.
test: build test-packages
	@ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -json -vet=off -count=1 -timeout 40m -parallel $(PARALLEL) -run '$(RUN)' $(PACKAGES) \
		| go run ./agent/test/lab/tally

# The race detector needs cgo, and so gcc.
RACE_TEST = CGO_ENABLED=1 go test -race -vet=off ./agent/internal/member/loop

race: test-packages
	$(RACE_TEST) -count=1

# Only fills the build cache for `make race`.
race-build:
	$(RACE_TEST) -c -o /dev/null

lint:
	go vet -tags capture ./...
	@if linter=$$(go run ./agent/test/lab/fetch golangci-lint); then "$$linter" run; else go run $(LINTER_MODULE) run; fi

soak: build test-packages
	LAB_KEEP=1 ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -v -vet=off -count=1 -timeout 0 -parallel $(PARALLEL) -run '^TestRandomFaults$$/$(ONLY)' ./agent/test/e2e \
		-args -faults $(FAULTS) -systemd-faults $(SYSTEMD_FAULTS) -seed $(SEED) -lean=$(LEAN) -for $(FOR) -cards '$(value CARDS)'

clean:
	rm -rf bin dist

-include images/images.mk
-include agent/test/bench/bench.mk
