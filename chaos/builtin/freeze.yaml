about: The primary's process stops dead with its sockets open, and later carries on where it was.
faults:
  - {kind: freeze, at: 2s, for: 5s}
expect: {longest-send: 500ms, min-failovers: 1}
