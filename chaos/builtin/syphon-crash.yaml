about: >-
  Cut off from the primary, the senders park everything. Two syphons carry it
  home over a long link, and are killed again and again with envelopes in flight.
regions: {round-trip: 40ms, senders-in: secondary, syphons: 2}
faults:
  - {kind: blackhole, from: senders, at: 1s, for: 9s}
  - {kind: kill, target: syphon, at: 2s, for: 300ms, times: 5, every: 1600ms, jitter: 400ms}
  - {kind: kill, target: syphon-2, at: 2800ms, for: 300ms, times: 4, every: 1600ms, jitter: 400ms}
expect: {min-failovers: 1}
