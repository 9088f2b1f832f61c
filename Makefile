# build, demo and test need only Go and make.

GO ?= go
export CGO_ENABLED = 0

.PHONY: build demo drills test race lint bench conformance clean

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

# Needs golangci-lint and shellcheck; .ci/run installs both.
lint:
	$(GO) vet ./...
	golangci-lint run ./...
	cd conformance && $(GO) vet ./... && golangci-lint run ./...
	shellcheck .ci/run conformance/run conformance/sandbox

# Times Twinbus beside RabbitMQ. For the flags: make bench ARGS=-help
bench: build
	$(GO) run ./bench -twinbus bin/twinbus $(ARGS)

# Runs the live tests of Microsoft's Go SDK; needs Linux and root.
# For some of them: make conformance PATTERN=Session
conformance: build
	conformance/run bin/twinbus "$$PATTERN"

clean:
	rm -rf bin .tools
