about: >-
  The primary stays up but cannot keep pace: first its answers take a second,
  then its link narrows to a fraction of the load.
faults:
  - {kind: delay, delay: 1s, at: 2s, for: 3s}
  - {kind: bandwidth, bandwidth: 50000, at: 5s, for: 3s}
expect: {min-failovers: 1}
