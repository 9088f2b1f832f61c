about: >-
  The network to the primary goes silent, with no connection closed. When it
  heals, the sends that it swallowed arrive late.
faults:
  - {kind: blackhole, at: 2s, for: 4s}
expect: {longest-send: 500ms, min-failovers: 1}
