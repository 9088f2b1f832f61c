about: >-
  The primary keeps no stamps, as hosted Service Bus does not, and goes silent.
  Nothing may be lost or refused, but a message may come twice or late.
regions:
  primary: {stamps: false}
faults:
  - {kind: blackhole, at: 1s, for: 6s}
expect: {min-failovers: 1}
