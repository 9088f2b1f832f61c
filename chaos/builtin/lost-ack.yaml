about: >-
  The primary commits sends whose acknowledgements never get back, first to the
  senders and then to the syphon. Both must send them again.
load: {batch: 4}
faults:
  - {kind: blackhole, only: replies, from: senders, at: 2s, for: 4s}
  - {kind: reset, from: senders, at: 5900ms}
  - {kind: blackhole, only: replies, from: syphon, at: 3s, for: 1s, times: 2, every: 1500ms}
  - {kind: reset, from: syphon, at: 3900ms, times: 2, every: 1500ms}
expect: {min-failovers: 1}
