// The REST API, by the snippets in its docs: from curl, and from a page of another origin.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { doors, run, snippet } from "./twinbus.js";

const entities = { queues: ["orders"] };

/** @param {import("./twinbus.js").Server} broker */
async function messagesLeft(broker) {
  const script = `curl -sSf -H "Authorization: $(twinbus token orders --rights manage)" http://${broker.address}/orders`;
  return Number(/<MessageCount>(\d+)/.exec(await run(broker, ["bash", "-c", script]))?.[1]);
}

/**
 * Serves pages from an origin of their own. A page reports by fetching /report?TEXT.
 * @param {import("node:test").TestContext} t
 */
async function site(t) {
  let script = "";
  const server = createServer((request, response) => {
    const [path, text] = (request.url ?? "").split("?");
    if (path === "/report") server.emit("report", decodeURIComponent(text));
    response.setHeader("Content-Type", "text/html; charset=utf-8").end(`<script type="module">
      console.log = (...parts) => { window.logged = parts.join(" "); };
      try { ${script} } catch (error) { window.logged = String(error); }
      fetch("/report?" + encodeURIComponent(window.logged));
    </script>`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const origin = `http://localhost:${port}`;
  return {
    origin,
    /**
     * Runs code in a page, and returns the last thing that it logged or threw.
     * @param {string} code
     */
    async open(code) {
      script = code;
      browse(t, origin);
      return (await once(server, "report", { signal: t.signal }))[0];
    },
  };
}

/**
 * @param {import("node:test").TestContext} t
 * @param {string} url
 */
function browse(t, url) {
  const profile = mkdtempSync(join(tmpdir(), "twinbus-chromium-"));
  const flags = [
    ...["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server", `--user-data-dir=${profile}`],
    ...["--disable-background-networking", "--disable-component-update", "--disable-sync"],
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
  ];
  const browser = spawn(process.env.CHROMIUM ?? "chromium", [...flags, url], { stdio: "ignore", detached: true });
  t.after(async () => {
    if (browser.pid && browser.exitCode === null) {
      process.kill(-browser.pid, "SIGKILL"); // with its helpers
      await once(browser, "exit");
    }
    rmSync(profile, { recursive: true, maxRetries: 5 });
  });
}

for (const [way, start] of Object.entries(doors)) {
  test(`curl, ${way}`, async (t) => {
    const broker = await start(t, { entities });
    const output = await run(broker, ["bash", "-euo", "pipefail", "-c", snippet("rest.md", "curl", broker)]);
    assert.equal(output, "two coffees\none tea\n");
    assert.equal(await messagesLeft(broker), 2);
  });

  for (const { name, listed, want } of [
    { name: "a page from a listed origin sends and receives", listed: true, want: "two coffees paid 7" },
    { name: "a page from any other origin is kept out", listed: false, want: "TypeError: Failed to fetch" },
  ]) {
    test(`${name}, ${way}`, { timeout: 60_000 }, async (t) => {
      const pages = await site(t);
      const broker = await start(t, { entities, "cors-origins": [listed ? pages.origin : "https://shop.example"] });
      const token = (await run(broker, ["twinbus", "token", "orders"])).trim();
      assert.equal(await pages.open(`const token = ${JSON.stringify(token)};\n${snippet("rest.md", "page", broker)}`), want);
      assert.equal(await messagesLeft(broker), 0);
    });
  }
}
