about: >-
  The secondary keeps no stamps, as hosted Service Bus does not, and the primary
  is killed. Nothing may be lost or refused, but a message may come twice or late.
regions:
  secondary: {stamps: false}
faults:
  - {kind: kill, at: 1s, for: 6s}
expect: {min-failovers: 1}
