about: >-
  Two routers watch three regions, over paths that are slow and lose packets.
  A region that is dead, frozen or out of disk must leave their answers, and
  return by itself. No other region may leave.
routing: {round-trip: 150ms, loss: 0.02, leave: 2500ms, return: 5s}
load: {senders: 2, rate: 200}
faults:
  - {kind: kill, at: 10s, for: 4s}
  - {kind: freeze, at: 20s, for: 4s}
  - {kind: full-disk, target: secondary, at: 30s, for: 4s}
expect: {min-failovers: 1}
