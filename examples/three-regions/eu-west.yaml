# Dublin: the home of shop-eu, and the standby for shop-us.
namespace: shop-eu
data: ${STATE}/eu-west
listen: 127.0.0.1:${PORTS}10
keys: [{name: root, key: "${ROOT_KEY}", rights: manage}]
entities: {queues: [{name: orders}]}
secondary-for: [{namespace: shop-us, connection: "${SHOP_US}"}]
region: {name: eu-west, position: "53.35,-6.26"}
gossip:
  listen: 127.0.0.1:${PORTS}11
  join: ["127.0.0.1:${PORTS}41", "127.0.0.1:${PORTS}51"]
  key-file: ${STATE}/gossip.keys
