about: >-
  The primary goes away and comes back eight times, and its connections are
  reset in between. Senders must not follow every change.
faults:
  - {kind: blackhole, at: 1s, for: 600ms, times: 8, every: 1500ms, jitter: 300ms}
  - {kind: reset, at: 2200ms, times: 4, every: 3s, jitter: 200ms}
expect: {min-failovers: 1, max-failovers: 3}
