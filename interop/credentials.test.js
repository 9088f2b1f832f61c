// The JavaScript SDK with something other than a key.

import assert from "node:assert/strict";
import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { ServiceBusClient } from "@azure/service-bus";
import { overWebSocket, retryOptions } from "./sdk.js";
import { run, serve } from "./twinbus.js";

const entities = { queues: ["orders", "private"] };

/**
 * Runs an OpenID Connect issuer, whose tokens have one app role.
 * @param {import("node:test").TestContext} t
 * @param {string} role
 */
async function issuer(t, role) {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const server = createServer((request, response) => {
    const keys = [{ ...publicKey.export({ format: "jwk" }), kid: "1" }];
    response.end(JSON.stringify(request.url === "/keys" ? { keys } : { issuer: url, jwks_uri: `${url}/keys` }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  /** @param {object} part */
  const encode = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  return {
    url,
    /** @param {string | string[]} scope */
    async getToken(scope) {
      const exp = Math.floor(Date.now() / 1000) + 3600;
      const claims = { iss: url, sub: "till", aud: String(scope).replace("/.default", ""), exp, roles: [role] };
      const text = `${encode({ alg: "RS256", kid: "1" })}.${encode(claims)}`;
      const signature = sign("sha256", Buffer.from(text), privateKey).toString("base64url");
      return { token: `${text}.${signature}`, expiresOnTimestamp: exp * 1000 };
    },
  };
}

/** @param {ServiceBusClient} client */
async function reachesOnlyOrders(client) {
  try {
    await client.createSender("orders").sendMessages({ body: "paid" });
    assert.equal((await client.createReceiver("orders").peekMessages(1))[0].body, "paid");
    await assert.rejects(client.createSender("private").sendMessages({ body: "paid" }), { code: "UnauthorizedAccess" });
  } finally {
    await client.close(); // before its broker is killed, or it waits for ever
  }
}

test("a ready-made token", async (t) => {
  const connection = await run(await serve(t, { entities }), ["twinbus", "token", "orders", "--connection-string"]);
  await reachesOnlyOrders(new ServiceBusClient(connection.trim(), { retryOptions }));
});

test("a token credential", async (t) => {
  const credential = await issuer(t, "Orders");
  const roles = ["sender", "receiver"].map((role) => ({ role, entity: "orders", claim: "roles", value: "Orders" }));
  const identity = [{ issuer: credential.url, audiences: ["https://servicebus.azure.net"], roles }];
  const broker = await serve(t, { entities, identity });
  await reachesOnlyOrders(new ServiceBusClient(broker.address, credential, overWebSocket(broker.ca)));
});
