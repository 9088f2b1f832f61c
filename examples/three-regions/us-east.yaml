# Virginia: the home of shop-us.
namespace: shop-us
data: ${STATE}/us-east
listen: 127.0.0.1:${PORTS}30
keys: [{name: root, key: "${ROOT_KEY}", rights: manage}]
entities: {queues: [{name: orders}]}
region: {name: us-east, position: "38.95,-77.45"}
gossip:
  listen: 127.0.0.1:${PORTS}31
  join: ["127.0.0.1:${PORTS}41", "127.0.0.1:${PORTS}51"]
  key-file: ${STATE}/gossip.keys
