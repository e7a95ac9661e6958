# One setting for every Go command, so that they share one build cache.
export CGO_ENABLED := 0

LINTER_VERSION := v2.13.2
LINTER := .build/golangci-lint-$(LINTER_VERSION)/golangci-lint
COMPOSE := .build/docker-compose

# Tests of the whole product mostly wait for an engine, so more run at once than there are cores.
TESTFLAGS ?= -count=1 -p 2 -parallel 4 -timeout 15m -skip "$$(grep ^Test test/thorough.txt | paste -sd '|')"
PACKAGES ?= ./...
# A folder of other people's projects adds test/corpus.
HOLDFAST_CORPUS ?=
TAGS := $(if $(HOLDFAST_CORPUS),corpus)
BENCHMARKS ?= $(notdir $(shell go list -f '{{if eq .Name "main"}}{{.Dir}}{{end}}' ./bench/...))

.PHONY: build test thorough demo bench lint clean
.NOTPARALLEL:

build: setup-build
	go build -ldflags '-s -w' -o bin/ ./cmd/...

test: setup-test build fixtures
	go test -tags '$(TAGS)' -exec '"$(CURDIR)/scripts/as-root" env "HOLDFAST_CORPUS=$(abspath $(HOLDFAST_CORPUS))"' $(TESTFLAGS) $(PACKAGES)

# With the tests that test/thorough.txt lists.
thorough: TESTFLAGS := -count=1 -p 2 -parallel 4 -timeout 30m
thorough: test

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
	go vet -tags corpus ./...
	$(LINTER) run --build-tags corpus ./...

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
