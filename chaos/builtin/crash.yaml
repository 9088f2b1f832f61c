about: The primary is killed under load, and started again.
faults:
  - {kind: kill, at: 2s, for: 3s}
expect: {longest-send: 100ms, min-failovers: 1}
