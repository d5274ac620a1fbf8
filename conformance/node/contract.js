// One contract, run on each Node lock library.
//
// A lease is either LONG_MS, which no test outlives, or SHORT_MS, which a test waits out, so a busy machine
// changes no outcome.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { env } from "node:process";
import { after, describe, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import Redis from "ioredis";

export const SHORT_MS = 1_000;
export const PATIENCE_MS = 45_000;
export const LONG_MS = 600_000;

export const urls = env.REDIS_URLS.split(",");

/** An ioredis client for each server, closed when the file's tests end. */
export function connectAll() {
  const clients = urls.map((url) => new Redis(url));
  after(() => Promise.all(clients.map((client) => client.quit())));
  return clients;
}

/** Repeats the attempt until it gives something truthy, and returns that. */
export async function eventually(attempt) {
  const start = Date.now();
  for (;;) {
    const result = await attempt();
    if (result) return result;
    assert.ok(Date.now() - start < PATIENCE_MS, `gave up on ${attempt}`);
    await sleep(20);
  }
}

const [server] = connectAll();

/**
 * `acquire(name, leaseMs)` tries to take the lock with the library, and soon gives up. It returns null if the
 * lock is busy, and otherwise `{ extend(ms), release() }`.
 */
export function lockContract(title, acquire) {
  describe(title, { concurrency: true, timeout: 4 * PATIENCE_MS }, () => {
    it("a held lock keeps others out until it is released", async () => {
      const name = randomUUID();
      const held = await acquire(name, LONG_MS);
      assert.ok(held);
      assert.equal(await acquire(name, LONG_MS), null);
      await held.release();
      assert.ok(await acquire(name, LONG_MS));
    });

    it("extending raises the time to live", async () => {
      const name = randomUUID();
      await (await acquire(name, PATIENCE_MS)).extend(LONG_MS);
      const [key] = await eventually(() => server.keys(`*${name}`).then((keys) => keys.length > 0 && keys));
      await eventually(async () => (await server.pttl(key)) > PATIENCE_MS);
    });

    it("an expired lock goes to a new holder, which keeps it despite the old holder's release", async () => {
      const name = randomUUID();
      const start = Date.now();
      const expired = await eventually(() => acquire(name, SHORT_MS));
      await eventually(() => acquire(name, LONG_MS));
      assert.ok(Date.now() - start >= SHORT_MS - 20);

      // Some libraries report a late release and some do not.
      await Promise.allSettled([expired.release()]);
      assert.equal(await acquire(name, LONG_MS), null);
    });

    it("contenders never overlap", async () => {
      const name = randomUUID();
      let inside = 0;
      const contend = async () => {
        for (let round = 0; round < 5; round++) {
          const held = await eventually(() => acquire(name, LONG_MS));
          assert.equal(++inside, 1);
          await sleep(2);
          inside--;
          await held.release();
        }
      };
      await Promise.all([contend(), contend(), contend()]);
    });
  });
}
