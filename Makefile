# build, demo and test need only Go and make.

GO ?= go
export CGO_ENABLED = 0

.PHONY: build demo drills test race lint bench conformance interop clean

build:
	$(GO) build -trimpath -o bin/twinbus ./cmd/twinbus

demo: build
	bin/twinbus demo

drills: build
	bin/twinbus drill --all

test:
	$(GO) test ./...

# The race detector needs a C compiler.
race:
	CGO_ENABLED=1 $(GO) test -race -timeout 20m ./...

# Needs golangci-lint and shellcheck, which .ci/run installs. It fetches the other linters itself.
lint:
	$(GO) vet ./...
	golangci-lint run ./...
	cd conformance && $(GO) vet ./... && golangci-lint run ./...
	shellcheck .ci/run examples/three-regions/run conformance/run conformance/sandbox interop/install
	interop/install lint
	cd interop && npm run --silent lint && flake8 *.py && mypy *.py

# Times Twinbus beside RabbitMQ. For the flags: make bench ARGS=-help
bench: build
	$(GO) run ./bench -twinbus bin/twinbus $(ARGS)

# Runs the live tests of Microsoft's Go SDK; needs Linux and root.
# For some of them: make conformance PATTERN=Session
conformance: build
	conformance/run bin/twinbus "$$PATTERN"

# Runs the JavaScript SDK, Qpid Proton, curl and Chromium against the binary.
# It installs those that are missing, with npm and (as root) apt-get.
interop: build
	interop/install
	cd interop && node --test --test-reporter=spec *.test.js

clean:
	rm -rf bin .tools interop/node_modules
