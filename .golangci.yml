version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    rules:
      # Conditions are constants that read as fault.NotFound, not sentinel variables.
      - path: internal/fault/
        linters: [errname]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-return
        - name: errorf
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-naming
        - name: waitgroup-by-value
    depguard:
      rules:
        # A message flows listener -> front ends -> namespace -> shard -> dispatch, machine and log,
        # and imports point the same way.
        listener:
          files: ["**/internal/listener/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/namespace
            - pkg: github.com/twinbus/twinbus/internal/shard
            - pkg: github.com/twinbus/twinbus/internal/dispatch
            - pkg: github.com/twinbus/twinbus/internal/machine
            - pkg: github.com/twinbus/twinbus/internal/wal
        front-ends:
          files: ["**/internal/front/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/listener
            - pkg: github.com/twinbus/twinbus/internal/shard
            - pkg: github.com/twinbus/twinbus/internal/dispatch
            - pkg: github.com/twinbus/twinbus/internal/machine
            - pkg: github.com/twinbus/twinbus/internal/wal
        namespace:
          files: ["**/internal/namespace/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/listener
            - pkg: github.com/twinbus/twinbus/internal/front
            - pkg: github.com/twinbus/twinbus/internal/wal
        shard:
          files: ["**/internal/shard/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/listener
            - pkg: github.com/twinbus/twinbus/internal/front
            - pkg: github.com/twinbus/twinbus/internal/namespace
        below-the-shard:
          files: ["**/internal/dispatch/**", "**/internal/machine/**", "**/internal/wal/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/listener
            - pkg: github.com/twinbus/twinbus/internal/front
            - pkg: github.com/twinbus/twinbus/internal/namespace
            - pkg: github.com/twinbus/twinbus/internal/shard
        log:
          files: ["**/internal/wal/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/internal/dispatch
            - pkg: github.com/twinbus/twinbus/internal/machine
        # These decide, and their callers act.
        no-io:
          files: ["**/internal/dispatch/**", "**/internal/machine/**", "**/internal/filter/**", "**/internal/stream/**", "**/internal/failover/**", "!$test"]
          deny:
            - pkg: net$
            - pkg: net/http
            - pkg: os
            - pkg: syscall
            - pkg: log
            - pkg: golang.org/x/sys
            - pkg: go.etcd.io/bbolt
            - pkg: github.com/Azure/go-amqp
            - pkg: github.com/twinbus/twinbus/internal/wal
            - pkg: github.com/twinbus/twinbus/internal/remote
        # The AMQP engine knows nothing of Service Bus.
        amqp:
          files: ["**/internal/amqp/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/twinbus/twinbus/internal/amqp
          deny:
            - pkg: github.com/twinbus/twinbus
            - pkg: github.com/Azure/azure-sdk-for-go
        # Shared parts do not depend on what is built from them.
        internal:
          files: ["**/internal/**", "!**/internal/brokertest/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/primary
            - pkg: github.com/twinbus/twinbus/secondary
            - pkg: github.com/twinbus/twinbus/syphon
            - pkg: github.com/twinbus/twinbus/chaos
        secondary:
          files: ["**/secondary/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/primary
        # These reach a broker only over the wire.
        outside-the-broker:
          files: ["**/client/**", "**/syphon/**", "**/internal/paired/**", "**/internal/remote/**", "**/internal/rest/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/primary
            - pkg: github.com/twinbus/twinbus/secondary
            - pkg: github.com/twinbus/twinbus/internal/listener
            - pkg: github.com/twinbus/twinbus/internal/front
            - pkg: github.com/twinbus/twinbus/internal/namespace
            - pkg: github.com/twinbus/twinbus/internal/shard
            - pkg: github.com/twinbus/twinbus/internal/dispatch
            - pkg: github.com/twinbus/twinbus/internal/machine
            - pkg: github.com/twinbus/twinbus/internal/wal
        gateway:
          files: ["**/georouter/gateway/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/primary
            - pkg: github.com/twinbus/twinbus/secondary
            - pkg: github.com/twinbus/twinbus/internal/front
            - pkg: github.com/twinbus/twinbus/internal/namespace
        syphon:
          files: ["**/syphon/**", "!$test"]
          deny:
            - pkg: github.com/twinbus/twinbus/client

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
