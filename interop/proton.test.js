// Apache Qpid Proton, which knows nothing of Service Bus.

import assert from "node:assert/strict";
import { test } from "node:test";
import { run, serve, snippet } from "./twinbus.js";

const python = "/usr/bin/python3"; // the one that Debian's package is for
const queues = ["types", "outcomes", "inbox", "outbox", "orders"];

test("Qpid Proton", async (t) => {
  const broker = await serve(t, { entities: { queues } });
  for (const suite of ["Types", "Links", "Transactions"]) {
    await t.test(suite, async () => void (await run(broker, [python, "proton_test.py", suite])));
  }
  await t.test("the snippet in the docs", async () => {
    assert.equal(await run(broker, [python, "-c", snippet("other-clients.md", "proton", broker)]), "two coffees\n");
  });
});
