# Frankfurt: the home of shop-de, and the standby for shop-eu.
namespace: shop-de
data: ${STATE}/eu-central
listen: 127.0.0.1:${PORTS}20
keys: [{name: root, key: "${ROOT_KEY}", rights: manage}]
entities: {queues: [{name: orders}]}
secondary-for: [{namespace: shop-eu, connection: "${SHOP_EU}"}]
region: {name: eu-central, position: "50.11,8.68"}
gossip:
  listen: 127.0.0.1:${PORTS}21
  join: ["127.0.0.1:${PORTS}41", "127.0.0.1:${PORTS}51"]
  key-file: ${STATE}/gossip.keys
