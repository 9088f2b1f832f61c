// The JavaScript SDK through the gateway, while its region is killed and comes back.

import assert from "node:assert/strict";
import { test } from "node:test";
import { bodies, receive, transports } from "./sdk.js";
import { regions } from "./twinbus.js";

for (const [transport, connect] of Object.entries(transports)) {
  test(`no send fails, doubles or overtakes across an outage, over ${transport}`, { timeout: 60_000 }, async (t) => {
    const { home, gateway } = await regions(t, { entities: { queues: ["orders"] } });
    const [early, late] = [connect(gateway, gateway.ca), connect(gateway, gateway.ca)];
    try {
      const sent = /** @type {number[]} */ ([]);
      const next = () => ({ body: sent.push(sent.length + 1) });
      const sender = early.createSender("orders");
      /** @param {Promise<unknown>} event */
      const sendThrough = async (event) => {
        let over = false;
        const done = event.finally(() => (over = true));
        while (!over) await sender.sendMessages(next());
        await done;
        await sender.sendMessages([next(), next(), next()]);
      };

      await sender.sendMessages(next());
      await sendThrough(home.kill());
      const newcomer = late.createSender("orders");
      await newcomer.sendMessages(next());
      await newcomer.cancelScheduledMessages(
        await newcomer.scheduleMessages({ body: "cancelled" }, new Date(Date.now() + 3_600_000)),
      );
      await sendThrough(home.start());

      // Receivers fail until the gateway has seen the region return, and an application retries.
      const receiver = late.createReceiver("orders");
      while (!(await receiver.peekMessages(1).catch(() => [])).length) t.signal.throwIfAborted();
      const got = await receive(receiver, sent.length);
      assert.deepEqual(bodies(got), sent);
      await Promise.all(got.map((message) => receiver.completeMessage(message)));
      assert.deepEqual(await receiver.peekMessages(1), []);
    } finally {
      await Promise.all([early.close(), late.close()]);
    }
  });
}
