// Apache Qpid Proton, which knows nothing of Service Bus.

import assert from "node:assert/strict";
import { test } from "node:test";
import { doors, run, snippet } from "./twinbus.js";

const python = "/usr/bin/python3"; // the one that Debian's package is for
const queues = ["types", "outcomes", "inbox", "outbox", "secrets", "orders"];

for (const [way, start] of Object.entries(doors)) {
  test(`Qpid Proton, ${way}`, async (t) => {
    const broker = await start(t, { entities: { queues } });
    for (const suite of ["Types", "Links", "Transactions"]) {
      await t.test(suite, async () => void (await run(broker, [python, "proton_test.py", suite])));
    }
    await t.test("the snippet in the docs", async () => {
      assert.equal(await run(broker, [python, "-c", snippet("other-clients.md", "proton", broker)]), "two coffees\n");
    });
  });
}
