export CGO_ENABLED := 0

MODULE  := github.com/etcdboot/etcdboot
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS  = -s -w -X $(MODULE)/agent/internal/cli.version=$(VERSION)

# What `make test` runs, as in: make test PACKAGES=./agent/e2e RUN=LostDisk
PACKAGES ?= ./...
RUN      ?= .
# Cluster tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 6
# How many faults `make soak` injects. SEED repeats an earlier run's choices.
FAULTS ?= 300
SEED   ?= $(shell date +%s)

LINTER_MODULE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

.PHONY: build demo test test-packages lint soak clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/etcdboot ./agent/cmd/etcdboot

demo: build
	bin/etcdboot demo

test-packages:
	@agent/internal/lab/install-packages.sh

test: build test-packages
	@ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -json -count=1 -timeout 40m -parallel $(PARALLEL) -run '$(RUN)' $(PACKAGES) \
		| go run ./agent/internal/lab/tally

lint:
	go vet ./...
	@if linter=$$(go run ./agent/internal/lab/fetch golangci-lint); then "$$linter" run; else go run $(LINTER_MODULE) run; fi

soak: build test-packages
	ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -v -count=1 -timeout 0 -run '^TestRandomFaults' ./agent/e2e -args -faults $(FAULTS) -seed $(SEED)

clean:
	rm -rf bin dist

-include images/images.mk
-include agent/bench/bench.mk
