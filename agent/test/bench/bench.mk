# BENCH picks among Lifecycle, Large, Survivor, Idle, Streaming, Replay, Loss, Drill and Reboot, as in: make bench BENCH=Lifecycle/3
BENCH ?= .
# ROUNDS is how often Lifecycle times each task.
ROUNDS ?= 21

.PHONY: bench
bench: build
	ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 0 -v ./agent/test/bench -rounds $(ROUNDS)

.PHONY: bench-clouds
bench-clouds: build test-packages
	ETCDBOOT_BIN='$(CURDIR)/bin/etcdboot' go test -run '^$$' -bench IdleInACloud -benchtime 1x -timeout 0 ./agent/test/e2e
