import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { it } from "node:test";

import library from "redis-semaphore";

import { LONG_MS, SHORT_MS, connectAll, lockContract } from "./contract.js";

const clients = connectAll();
const [client] = clients;

// Each admits one holder: a semaphore has 1 permit, and a multi-semaphore's holder takes 2 of its 3.
const primitives = {
  Mutex: (name, options) => new library.Mutex(client, name, options),
  Semaphore: (name, options) => new library.Semaphore(client, name, 1, options),
  MultiSemaphore: (name, options) => new library.MultiSemaphore(client, name, 3, 2, options),
  RedlockMutex: (name, options) => new library.RedlockMutex(clients, name, options),
  RedlockSemaphore: (name, options) => new library.RedlockSemaphore(clients, name, 1, options),
  RedlockMultiSemaphore: (name, options) => new library.RedlockMultiSemaphore(clients, name, 3, 2, options),
};

for (const [title, make] of Object.entries(primitives)) {
  lockContract(title, async (name, lockTimeout) => {
    const lock = make(name, { lockTimeout, acquireAttemptsLimit: 1 });
    if (!(await lock.tryAcquire())) return null;
    // As if the holder had crashed: the library would otherwise renew for ever.
    lock.stopRefresh();
    return {
      // Taking over one's own hold runs the script that renews it.
      async extend(ms) {
        const again = make(name, { lockTimeout: ms, identifier: lock.identifier, acquiredExternally: true });
        await again.acquire();
        again.stopRefresh();
      },
      release: () => lock.release(),
    };
  });
}

it("a semaphore admits as many as its limit, and a waiter follows a release", async () => {
  const name = randomUUID();
  const permit = (acquireTimeout) => new library.Semaphore(client, name, 2, { lockTimeout: LONG_MS, acquireTimeout });
  const [first, second, waiter] = [permit(LONG_MS), permit(LONG_MS), permit(LONG_MS)];
  await Promise.all([first.acquire(), second.acquire()]);
  const waiting = waiter.acquire();
  assert.equal(await permit(SHORT_MS).tryAcquire(), false);
  assert.equal(waiter.isAcquired, false);

  await first.release();
  await waiting;
  await Promise.all([second.release(), waiter.release()]);
  assert.equal(await client.exists(`semaphore:${name}`), 0);
});
