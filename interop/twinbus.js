// Runs the real binary for the tests, on loopback.

import { execFile, spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

export const here = fileURLToPath(new URL(".", import.meta.url));
export const binaries = join(here, "../bin");
export const key = { name: "root", key: "interop-secret" };

/** @typedef {{ after(cleanUp: () => unknown): void }} Owner */

/** A server process, which keeps its folder and its port over restarts. */
export class Server {
  address = "127.0.0.1:0";
  dir = mkdtempSync(join(tmpdir(), "twinbus-interop-"));
  /** The authority that signed its certificate. */
  caFile = join(this.dir, "twinbus-data/ca.pem");
  /** @type {import("node:child_process").ChildProcess | undefined} */
  #process;
  #log = "";
  #news = new EventEmitter();

  /**
   * @param {Owner} owner ends it
   * @param {"serve" | "gateway"} command
   * @param {object} config without `listen`
   */
  constructor(owner, command, config) {
    this.command = command;
    this.config = config;
    owner.after(async () => {
      await this.kill();
      rmSync(this.dir, { recursive: true });
    });
  }

  async start() {
    const file = join(this.dir, "twinbus.yaml");
    writeFileSync(file, JSON.stringify({ ...this.config, listen: [this.address] }));
    const child = spawn(join(binaries, "twinbus"), [this.command, "--config", file], { stdio: ["ignore", "ignore", "pipe"] });
    this.#process = child;
    this.#log = "";
    createInterface(child.stderr).on("line", (line) => {
      this.#log += `${line}\n`;
      this.#news.emit("line");
    });
    this.address = (await this.logged(/msg=ready .*listen=(\S+)/))[1];
    return this;
  }

  /**
   * Waits for a line in the log.
   * @param {RegExp} pattern
   */
  async logged(pattern) {
    const signal = AbortSignal.timeout(30_000);
    for (;;) {
      const match = pattern.exec(this.#log);
      if (match) return match;
      await once(this.#news, "line", { signal }).catch(() => {
        throw new Error(`twinbus ${this.command} never logged ${pattern}:\n${this.#log}`);
      });
    }
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  /** The connection string for plain TCP. */
  get plain() {
    return `${this.secure};UseDevelopmentEmulator=true`;
  }

  get secure() {
    return `Endpoint=sb://${this.address}/;SharedAccessKeyName=${key.name};SharedAccessKey=${key.key}`;
  }

  get ca() {
    return readFileSync(this.caFile);
  }
}

/**
 * Starts a broker.
 * @param {Owner} owner
 * @param {object} [config]
 */
export function serve(owner, config) {
  return new Server(owner, "serve", { keys: [{ ...key, rights: ["manage"] }], ...config }).start();
}

/**
 * Starts a broker, its secondary, and a gateway before them.
 * @param {Owner} owner
 * @param {{ entities: object, "cors-origins"?: string[] }} config
 */
export async function regions(owner, config) {
  const home = await serve(owner, { namespace: "home", ...config });
  const partner = { namespace: "home", connection: home.plain };
  const away = await new Server(owner, "serve", { namespace: "away", "secondary-for": [partner] }).start();
  await away.logged(/following the partner's catalog/);
  const certificate = join(home.dir, "twinbus-data/server.key");
  const gateway = new Server(owner, "gateway", {
    namespace: "home",
    primary: `amqp://${home.address}`,
    secondary: `amqp://${away.address}`,
    tls: { cert: certificate, key: certificate },
    "cors-origins": config["cors-origins"],
  });
  gateway.caFile = home.caFile;
  return { home, gateway: await gateway.start() };
}

/**
 * The two ways in, each of which starts what it needs.
 * @type {Record<string, (...args: Parameters<typeof regions>) => Promise<Server>>}
 */
export const doors = { directly: serve, "through the gateway": async (owner, config) => (await regions(owner, config)).gateway };

/**
 * Runs a program that must succeed, with the broker's connection string in its environment, and returns its output.
 * @param {Server} broker
 * @param {string[]} command
 * @returns {Promise<string>}
 */
export function run(broker, [program, ...args]) {
  const env = {
    ...process.env,
    PATH: `${binaries}:${process.env.PATH}`,
    PYTHONDONTWRITEBYTECODE: "1",
    TWINBUS_CONNECTION_STRING: broker.plain,
    TWINBUS_ADDRESS: broker.address,
    TWINBUS_CA: broker.caFile,
    KEY_NAME: key.name,
    KEY: key.key,
    no_proxy: "*",
  };
  return new Promise((resolve, reject) => {
    execFile(program, args, { env, cwd: here, timeout: 60_000 }, (error, output) => (error ? reject(error) : resolve(output)));
  });
}

/**
 * Returns the block of code that follows `<!-- tested: NAME -->` in a page of the docs, aimed at a broker.
 * @param {string} page
 * @param {string} name
 * @param {Server} broker
 */
export function snippet(page, name, broker) {
  const text = readFileSync(join(here, "../docs", page), "utf8");
  const code = new RegExp(`<!-- tested: ${name} -->\\s+\`\`\`\\w+\\n(.*?)\`\`\``, "s").exec(text);
  if (!code) throw new Error(`docs/${page} has no snippet called ${name}`);
  return code[1].replaceAll("localhost:5672", broker.address);
}
