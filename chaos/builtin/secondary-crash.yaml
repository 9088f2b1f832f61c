about: >-
  The secondary is killed while the primary is well, and again while it holds
  a backlog that exists nowhere else. Sends wait for it then, to keep their order.
faults:
  - {kind: kill, target: secondary, at: 1s, for: 1s}
  - {kind: kill, at: 4s, for: 2s}
  - {kind: blackhole, from: syphon, at: 4s, for: 4s}
  - {kind: kill, target: secondary, at: 7s, for: 1s}
expect: {min-failovers: 1}
