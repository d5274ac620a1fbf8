// ioredis through the sentinels of `leasehold sandbox --sentinel --password`.

import assert from "node:assert/strict";
import { once } from "node:events";
import process from "node:process";
import { test } from "node:test";

import Redis from "ioredis";

const { REDIS_PASSWORD, REDIS_SENTINELS, REDIS_SENTINEL_MASTER, REDIS_URL } = process.env;
const sentinels = REDIS_SENTINELS.split(",").map((address) => {
  const [host, port] = address.split(":");
  return { host, port: Number(port) };
});

for (const [title, options] of [
  ["by default", {}],
  ["with its failover detector and a password for the sentinels", { failoverDetector: true, sentinelPassword: REDIS_PASSWORD }],
]) {
  test(`ioredis finds the primary again after a failover, ${title}`, async (t) => {
    const client = new Redis({ sentinels, name: REDIS_SENTINEL_MASTER, password: REDIS_PASSWORD, ...options });
    const [control, news] = [new Redis(REDIS_URL), new Redis(sentinels[0])];
    t.after(() => [client, control, news].forEach((connection) => connection.disconnect()));
    const take = (owner) => client.set(title, owner, "PX", 600_000, "NX");
    assert.deepEqual([await take("ann"), await take("bob")], ["OK", null]);
    await news.subscribe("+switch-master");
    const [announced, reconnected] = [once(news, "message"), new Promise((resolve) => client.once("ready", resolve))];

    await control.call("SANDBOX.FAILOVER");

    assert.equal((await announced)[1].split(" ")[0], REDIS_SENTINEL_MASTER);
    await reconnected;
    // The failover has lost ann's lock, since there was no checkpoint.
    await take("bob");
    assert.equal(await client.get(title), "bob");
  });
}
