// Microsoft's JavaScript SDK, unmodified, over each transport.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ServiceBusAdministrationClient } from "@azure/service-bus";
import { bodies, receive, retryOptions, transports } from "./sdk.js";
import { doors, run, serve, snippet } from "./twinbus.js";

/**
 * @typedef {{ client: import("@azure/service-bus").ServiceBusClient, admin: ServiceBusAdministrationClient, name: string }} Bus
 */

/**
 * @param {Bus} bus
 * @param {import("@azure/service-bus").CreateQueueOptions} [options]
 */
async function queue({ client, admin, name }, options) {
  await admin.createQueue(name, options);
  return { sender: client.createSender(name), receiver: client.createReceiver(name) };
}

/** @type {Record<string, (bus: Bus) => Promise<void>>} */
const features = {
  async send(bus) {
    const { sender, receiver } = await queue(bus, { maxMessageSizeInKilobytes: 8192 });
    const sent = {
      body: { total: 12.5, note: "café" },
      messageId: "m1",
      correlationId: "c1",
      subject: "paid",
      contentType: "application/json",
      timeToLive: 600_000,
      applicationProperties: { region: "eu", count: 3, urgent: true },
    };
    const large = Buffer.alloc(5 << 20, "0123456789");
    await sender.sendMessages(sent);
    await sender.sendMessages({ body: large });
    const [first, second] = await receive(receiver, 2);
    assert.deepEqual(Object.fromEntries(Object.entries(first).filter(([field]) => field in sent)), sent);
    assert.ok(large.equals(second.body));
    await assert.rejects(bus.client.createSender("missing").sendMessages(sent), { code: "MessagingEntityNotFound" });
  },

  async batch(bus) {
    const { sender } = await queue(bus);
    const batch = await sender.createMessageBatch();
    while (batch.tryAddMessage({ body: batch.count, subject: "x".repeat(200) }));
    await sender.sendMessages(batch);
    const receiver = bus.client.createReceiver(bus.name, { receiveMode: "receiveAndDelete" });
    assert.ok(batch.count > 500);
    assert.deepEqual(bodies(await receive(receiver, batch.count)), [...Array(batch.count).keys()]);
    assert.deepEqual(await receiver.receiveMessages(1, { maxWaitTimeInMs: 100 }), []);
  },

  async receive(bus) {
    const { sender, receiver } = await queue(bus);
    await sender.sendMessages([{ body: "good" }, { body: "again" }, { body: "bad" }]);
    assert.deepEqual(bodies(await receiver.peekMessages(5)), ["good", "again", "bad"]);
    const [good, again, bad] = await receive(receiver, 3);
    assert.ok((await receiver.renewMessageLock(good)) > new Date());
    await receiver.completeMessage(good);
    await receiver.abandonMessage(again, { tries: 1 });
    await receiver.deadLetterMessage(bad, { deadLetterReason: "unpaid", deadLetterErrorDescription: "no card" });
    const [back] = await receive(receiver, 1);
    assert.deepEqual([back.body, back.deliveryCount, back.applicationProperties], ["again", 1, { tries: 1 }]);
    const [dead] = await receive(bus.client.createReceiver(bus.name, { subQueueType: "deadLetter" }), 1);
    assert.deepEqual([dead.body, dead.deadLetterReason], ["bad", "unpaid"]);
  },

  async subscribe(bus) {
    const { sender, receiver } = await queue(bus);
    const sent = [...Array(50).keys()];
    const handled = new Promise((resolve, reject) => {
      const seen = /** @type {unknown[]} */ ([]);
      receiver.subscribe({
        processMessage: async (m) => void (seen.push(m.body) === sent.length && resolve(seen)),
        processError: async ({ error }) => reject(error),
      });
    });
    await sender.sendMessages(sent.map((body) => ({ body })));
    assert.deepEqual(await handled, sent);
    while ((await bus.admin.getQueueRuntimeProperties(bus.name)).totalMessageCount !== 0);
  },

  async sessions(bus) {
    const { sender } = await queue(bus, { requiresSession: true });
    for (const body of ["a1", "b1", "a2"]) await sender.sendMessages({ body, sessionId: body[0] });
    const a = await bus.client.acceptSession(bus.name, "a");
    await assert.rejects(bus.client.acceptSession(bus.name, "a"), { code: "SessionCannotBeLocked" });
    const next = await bus.client.acceptNextSession(bus.name);
    assert.deepEqual([next.sessionId, bodies(await receive(next, 1))], ["b", ["b1"]]);
    assert.deepEqual(bodies(await receive(a, 2)), ["a1", "a2"]);
    await a.setSessionState({ step: 2 });
    assert.ok((await a.renewSessionLock()) > new Date());
    await a.close();
    assert.deepEqual(await (await bus.client.acceptSession(bus.name, "a")).getSessionState(), { step: 2 });
  },

  async schedule(bus) {
    const { sender, receiver } = await queue(bus);
    const [cancelled] = await sender.scheduleMessages({ body: "cancelled" }, new Date(Date.now() + 3_600_000));
    await sender.cancelScheduledMessages(cancelled);
    const due = new Date(Date.now() + 500);
    await sender.scheduleMessages({ body: "due" }, due);
    assert.deepEqual(bodies(await receive(receiver, 1)), ["due"]);
    assert.ok(new Date() >= due);
    assert.equal((await bus.admin.getQueueRuntimeProperties(bus.name)).scheduledMessageCount, 0);
  },

  async defer(bus) {
    const { sender, receiver } = await queue(bus);
    await sender.sendMessages({ body: "later" });
    const [first] = await receive(receiver, 1);
    await receiver.deferMessage(first);
    const [deferred] = await receiver.receiveDeferredMessages(first.sequenceNumber ?? []);
    assert.deepEqual([deferred.body, deferred.state], ["later", "deferred"]);
    await receiver.completeMessage(deferred);
    assert.deepEqual(await receiver.peekMessages(1), []);
  },

  async rules({ client, admin, name }) {
    await admin.createTopic(name);
    await admin.createSubscription(name, "picky");
    const rules = client.createRuleManager(name, "picky");
    await rules.deleteRule("$Default");
    await rules.createRule("large", { sqlExpression: "total > 100" }, { sqlExpression: "SET large = TRUE" });
    await admin.createRule(name, "picky", "refunds", { subject: "refund" });
    const names = [];
    for await (const rule of rules.listRules()) names.push(rule.name);
    assert.deepEqual(names, ["large", "refunds"]);
    await client.createSender(name).sendMessages([
      { body: "small", applicationProperties: { total: 5 } },
      { body: "large", applicationProperties: { total: 500 } },
      { body: "refund", subject: "refund" },
    ]);
    const got = await receive(client.createReceiver(name, "picky"), 2);
    assert.deepEqual([bodies(got), got[0].applicationProperties?.large], [["large", "refund"], true]);
  },
};

for (const [way, start] of Object.entries(doors)) {
  test(`the SDK, ${way}`, { timeout: 90_000 }, async (t) => {
    const broker = await start(t, { entities: {} });
    const admin = new ServiceBusAdministrationClient(broker.plain, { retryOptions });
    for (const [transport, connect] of Object.entries(transports)) {
      for (const [feature, check] of Object.entries(features)) {
        await t.test(`${feature}, over ${transport}`, async (t) => {
          const client = connect(broker, broker.ca);
          t.after(() => client.close());
          await check({ client, admin, name: `${feature}-${transport}` });
        });
      }
    }
  });

  test(`the admin client, ${way}`, async (t) => {
    const admin = new ServiceBusAdministrationClient((await start(t, { entities: {} })).plain, { retryOptions });
    const userMetadata = `<b>"a" & 'b'</b>`;
    for (const name of ["a", "b", "c"]) await admin.createQueue(name, { userMetadata, maxDeliveryCount: 3 });
    await assert.rejects(admin.createQueue("a"), { code: "MessageEntityAlreadyExistsError" });
    await admin.updateQueue({ ...(await admin.getQueue("a")), lockDuration: "PT30S", forwardTo: "b" });
    const a = await admin.getQueue("a");
    assert.deepEqual([a.lockDuration, a.maxDeliveryCount, a.userMetadata], ["PT30S", 3, userMetadata]);
    assert.match(a.forwardTo ?? "", /\/b$/);
    const pages = [];
    for await (const page of admin.listQueues().byPage({ maxPageSize: 2 })) pages.push(page.map((q) => q.name));
    assert.deepEqual(pages, [["a", "b"], ["c"]]);
    await admin.deleteQueue("c");
    assert.equal(await admin.queueExists("c"), false);
  });
}

test("the snippet in the docs", async (t) => {
  const broker = await serve(t, { entities: { queues: ["orders"] } });
  const code = snippet("other-clients.md", "javascript", broker);
  assert.equal(await run(broker, [process.execPath, "--input-type=module", "--eval", code]), "two coffees\n");
});
