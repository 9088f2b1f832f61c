# Any Service Bus SDK can send to shop-eu through this, while either of its regions is up.
namespace: shop-eu
listen: 127.0.0.1:${PORTS}60
routers: ["http://127.0.0.1:${PORTS}40", "http://127.0.0.1:${PORTS}50"]
allow-plaintext: true # the endpoints that these routers give have no TLS
