# Both routers read this file. ROUTER is 4 for the first, and 5 for the second.
listen: 127.0.0.1:${PORTS}${ROUTER}0
gossip:
  listen: 127.0.0.1:${PORTS}${ROUTER}1
  join: ["127.0.0.1:${PORTS}11", "127.0.0.1:${PORTS}31"]
  key-file: ${STATE}/gossip.keys
dns:
  listen: 127.0.0.1:${PORTS}${ROUTER}3
  zone: bus.test
  names: [devices]

default-order: [eu-west, eu-central, us-east]
networks:
  - {cidr: 10.1.0.0/16, position: "48.14,11.58"} # a factory in Munich
  - {cidr: 10.2.0.0/16, prefer: [us-east]} # shops in America
residency:
  - {cidr: 10.1.0.0/16, regions: [eu-west, eu-central]}
