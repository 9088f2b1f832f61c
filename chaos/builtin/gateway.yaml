about: The stock SDK, with retries off, sends through gateways while the primary is frozen, thawed, killed and restarted.
load: {senders: 4, rate: 400}
gateway:
  joins: [3s, 13s]   # two of the senders first connect in mid-outage
faults:
  - {kind: freeze, at: 2s, for: 4s}
  - {kind: kill, at: 12s, for: 3s}
expect: {longest-send: 500ms, min-failovers: 1}
