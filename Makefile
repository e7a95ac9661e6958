# One setting for every Go command, so that they share one build cache.
export CGO_ENABLED := 0

LINTER_VERSION := v2.13.2
LINTER := .build/golangci-lint-$(LINTER_VERSION)/golangci-lint
RELEASER_VERSION := v2.17.0
RELEASER := .build/goreleaser-$(RELEASER_VERSION)/goreleaser
COMPOSE := .build/docker-compose

# Tests of the whole product mostly wait for an engine, so more run at once than there are cores.
TESTFLAGS ?= -count=1 -p 2 -parallel 4 -timeout 15m -skip "$$(grep ^Test test/thorough.txt | paste -sd '|')"
# The swarm's tests mostly wait, so they begin while others have work for the cores.
PACKAGES ?= ./test/swarm ./...
# A folder of other people's projects adds test/corpus.
HOLDFAST_CORPUS ?=
TAGS := $(if $(HOLDFAST_CORPUS),corpus)
BENCHMARKS ?= $(notdir $(shell go list -f '{{if eq .Name "main"}}{{.Dir}}{{end}}' ./bench/...))

.PHONY: build test thorough mutate fuzz race demo bench lint clean
.NOTPARALLEL:

build: setup-build
	go build -ldflags '-s -w' -o bin/ ./cmd/...

test: setup-test build fixtures
	go test -tags '$(TAGS)' -exec '"$(CURDIR)/scripts/as-root" env "HOLDFAST_CORPUS=$(abspath $(HOLDFAST_CORPUS))"' $(TESTFLAGS) $(PACKAGES)

# With the tests that test/thorough.txt lists.
thorough: TESTFLAGS := -count=1 -p 2 -parallel 4 -timeout 45m
thorough: test

# ONLY is a regular expression for the names of mutations, or of fuzz tests.
mutate: setup-test fixtures
	go run ./test/mutate -only '$(value ONLY)'

FUZZTIME ?= 1m
fuzz: setup-build
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for name in $$(grep -o '^func Fuzz[A-Za-z0-9]*' $$file | cut -c6- | grep -E -e '$(value ONLY)'); do \
			echo "== $$name"; \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5s $$(dirname $$file); \
		done; \
	done

# The packages that need no engine, then RACE_TESTS with both programs built for the detector.
RACE_TESTS ?= TestRollbackBringsBackImageSettingsAndData|TestVolumesAreCaughtAtOneInstantAndStayHealthy|TestAFolderFromAnotherMachine
race: export CGO_ENABLED := 1
race: setup-test
	$(MAKE) fixtures
	go test -race -exec '"$(CURDIR)/scripts/as-root"' -count=1 -p 2 -timeout 30m $$(go list ./internal/... ./store/... ./test/power | grep -v '/testbed$$')
	go build -race -tags netgo,osusergo -ldflags '-s -linkmode external -extldflags -static' -o .build/race/ ./cmd/...
	CGO_ENABLED=0 go test -exec '"$(CURDIR)/scripts/as-root" env "HOLDFAST_TEST_BIN=$(CURDIR)/.build/race"' -count=1 -timeout 30m \
		-run '^($(RACE_TESTS))$$' $$(dirname $$(grep -rlE '^func ($(RACE_TESTS))\(' ./test) | sort -u)

demo: setup-demo build $(COMPOSE)
	@scripts/images sqlite postgres >/dev/null
	scripts/as-root scripts/demo

bench: setup-bench build fixtures
	@set -e; for name in $(BENCHMARKS); do \
		echo "== $$name"; \
		go build -o .build/bench/$$name ./bench/$$name; \
		scripts/as-root .build/bench/$$name; \
	done

lint: setup-build $(LINTER)
	go vet -tags corpus,dist ./...
	$(LINTER) run --build-tags corpus,dist ./...

.PHONY: docs dist release check-dist
docs: setup-build
	go run ./internal/cli/manual reference docs/commands.md

dist: setup-build $(RELEASER)
	$(RELEASER) release --clean --snapshot

release: setup-build $(RELEASER)
	$(RELEASER) release --clean

# Tests what dist or release left in .build/dist, and `go install`.
check-dist: setup-dist fixtures
	rm -rf .build/installed
	GOBIN='$(CURDIR)/.build/installed' go install -buildvcs=true ./cmd/...
	go test -tags dist -exec '"$(CURDIR)/scripts/as-root"' -count=1 -run TestDist ./test/install

clean:
	rm -rf bin .build

setup-%:
	@scripts/setup $*

# Made before anything runs as root, so that the files in .build are the user's.
.PHONY: fixtures
fixtures: $(COMPOSE)
	@scripts/images busybox sqlite tools postgres >/dev/null

$(COMPOSE): go.mod
	go build -ldflags '-s -w' -o $@ github.com/docker/compose/v5/cmd
	@touch $@

$(LINTER):
	GOBIN='$(CURDIR)/$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINTER_VERSION)

$(RELEASER):
	GOBIN='$(CURDIR)/$(@D)' go install github.com/goreleaser/goreleaser/v2@$(RELEASER_VERSION)
