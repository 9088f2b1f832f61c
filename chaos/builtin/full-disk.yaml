about: The primary runs out of disk, and later has room again.
faults:
  - {kind: full-disk, at: 2s, for: 3s}
expect: {min-failovers: 1}
