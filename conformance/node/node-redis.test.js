// node-redis has no lock of its own, so this tests the lock that its users write themselves.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after } from "node:test";

import { createClient } from "redis";

import { lockContract, urls } from "./contract.js";

const IF_MINE = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))";

const client = await createClient({ url: urls[0] }).connect();
after(() => client.close());

lockContract("SET NX PX with node-redis", async (name, leaseMs) => {
  const token = randomUUID();
  const ifMine = async (...command) =>
    assert.equal(await client.eval(IF_MINE, { keys: [name], arguments: [token, ...command] }), 1);
  const taken = await client.set(name, token, { condition: "NX", expiration: { type: "PX", value: leaseMs } });
  return taken && { extend: (ms) => ifMine("PEXPIRE", String(ms)), release: () => ifMine("DEL") };
});
