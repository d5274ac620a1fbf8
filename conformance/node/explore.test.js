// Explores single-threaded programs on node-redlock and ioredis, through SANDBOX.EXPLORE.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import process from "node:process";
import { it } from "node:test";

import Redis from "ioredis";
import Redlock from "redlock";

const LEASE_MS = 60_000;

const redlock = (client, options = { retryCount: 0 }) => new Redlock([client], options);

/** Each case is the kind of finding that its bug gets, and a program that has the bug unless it is `fixed`. */
const cases = {
  "release-after-refusal": ["foreign-release", async (client, fixed) => {
    let lock;
    try {
      lock = await redlock(client).lock("door", LEASE_MS);
    } finally {
      await (lock || fixed ? lock?.unlock() : client.del("door"));
    }
  }],

  "no-finally": ["still-held", async (client, fixed) => {
    const lock = await redlock(client).lock("door", LEASE_MS);
    const work = client.incr("visits");
    await (fixed ? work.finally(() => lock.unlock()) : work.then(() => lock.unlock()));
  }],

  "second-lock-refused": ["still-held", async (client, fixed) => {
    const source = await redlock(client).lock("account:1", LEASE_MS);
    const target = redlock(client).lock("account:2", LEASE_MS);
    if (!fixed) await target;
    await target.then((lock) => lock.unlock()).finally(() => source.unlock());
  }],

  "blind-del": ["foreign-release", async (client, fixed) => {
    const lock = await redlock(client).lock(`order:${randomUUID()}`, LEASE_MS);
    await (fixed ? lock.unlock() : client.del(lock.resource));
  }],

  "get-then-del": ["foreign-release", async (client, fixed) => {
    const lock = await redlock(client).lock("door", LEASE_MS);
    if ((await client.get("door")) === lock.value) await (fixed ? lock.unlock() : client.del("door"));
  }],

  "blind-pexpire": ["foreign-renewal", async (client, fixed) => {
    const lock = await redlock(client).lock("door", LEASE_MS);
    await (fixed ? lock.extend(LEASE_MS) : client.pexpire("door", LEASE_MS)).finally(() => lock.unlock());
  }],

  "setnx-then-expire": ["no-ttl", async (client, fixed) => {
    const token = randomUUID();
    if (!(await (fixed ? client.set("door", token, "PX", LEASE_MS, "NX") : client.setnx("door", token)))) return;
    if (!fixed) await client.pexpire("door", LEASE_MS);
    await client.call("DELEX", "door", "IFEQ", token);
  }],

  "redlock-as-documented": ["none", async (client) => {
    const lock = await redlock(client, {}).lock(["locks:video:3", "locks:encoder"], LEASE_MS);
    try {
      await client.incr("frames");
      await lock.extend(LEASE_MS);
    } finally {
      await lock.unlock();
    }
  }],
};

/** Reads a field of a map, which RESP2 sends as a flat array of names and values. */
const field = (map, name) => map[map.indexOf(name) + 1];

/** Returns the kinds of finding, and the report. Every trial must reach the request at which its fault is due. */
async function explore(program, fixed) {
  const control = new Redis(process.env.REDIS_URL, { protocol: 2 });
  const command = (...words) => control.call("SANDBOX.EXPLORE", ...words);
  const run = async ({ mayFail }) => {
    await control.call("SANDBOX.RESET");
    const client = new Redis(process.env.REDIS_URL);
    await program(client, fixed).catch((error) => assert.ok(mayFail, error)).finally(() => client.disconnect());
    return command("FINISH");
  };
  try {
    // WAIT is how many milliseconds the rival keeps the lock. Some correct programs wait until it leaves, so theirs
    // is short. To expose a bug, the rival must stay until the program ends, however slow the machine is.
    await command("RECORD", "WAIT", fixed ? 1000 : 60_000);
    const results = [await run({ mayFail: false })];
    for (const trial of await command("TRIALS")) {
      await command("BEGIN", field(trial, "id"));
      results.push(await run({ mayFail: true }));
    }
    const report = await command("REPORT");
    assert.ok(results.every((result) => field(result, "outcome") !== "not-reached"), report);
    const kinds = results.flatMap((result) => field(result, "findings")).map((finding) => field(finding, "kind"));
    return [[...new Set(kinds)], report];
  } finally {
    control.disconnect();
  }
}

for (const [name, [finding, program]] of Object.entries(cases)) {
  for (const fixed of finding === "none" ? [true] : [false, true]) {
    it(`${name} (${fixed ? "correct" : "bug"})`, async () => {
      for (let repeat = 0; repeat < (process.env.REPEATS ?? 1); repeat++) {
        const [kinds, report] = await explore(program, fixed);
        assert.deepEqual(kinds, fixed ? [] : [finding], report);
      }
    });
  }
}
