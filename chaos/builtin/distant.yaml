about: >-
  Nothing goes wrong, but the primary is 80 ms away from its senders. Distance
  must not be taken for an outage.
duration: 10s
regions: {round-trip: 80ms, senders-in: secondary}
load: {sessions: 32, rate: 2000}
expect: {max-failovers: 0}
