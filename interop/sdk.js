// What the tests of the JavaScript SDK share.

import assert from "node:assert/strict";
import { webcrypto } from "node:crypto";
import { ServiceBusClient } from "@azure/service-bus";
import WebSocket from "ws";

// The SDK expects this global, which Debian 12's Node 18 lacks.
if (!("crypto" in globalThis)) Object.assign(globalThis, { crypto: webcrypto });

export const retryOptions = { maxRetries: 0 }; // so that no fault hides

/**
 * @param {import("@azure/service-bus").ServiceBusReceiver} receiver
 * @param {number} count
 */
export async function receive(receiver, count) {
  const messages = /** @type {import("@azure/service-bus").ServiceBusReceivedMessage[]} */ ([]);
  while (messages.length < count) {
    const more = await receiver.receiveMessages(count - messages.length, { maxWaitTimeInMs: 20_000 });
    assert.notEqual(more.length, 0, `only ${messages.length} of ${count} messages came`);
    messages.push(...more);
  }
  return messages;
}

/** @param {{ body: unknown }[]} messages */
export const bodies = (messages) => messages.map((m) => m.body);

/** @param {Buffer} ca */
export const overWebSocket = (ca) => ({
  retryOptions,
  webSocketOptions: { webSocket: WebSocket, webSocketConstructorOptions: { ca } },
});

/** @type {Record<string, (server: import("./twinbus.js").Server, ca: Buffer) => ServiceBusClient>} */
export const transports = {
  tcp: (server) => new ServiceBusClient(server.plain, { retryOptions }),
  websocket: (server, ca) => new ServiceBusClient(server.secure, overWebSocket(ca)),
};
