/* global AbortController, clearInterval, clearTimeout, performance, setInterval, setTimeout */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

export class LockBusyError extends Error {}
export class LockLostError extends Error {}

/** Returns `await work(token, signal)`. The signal aborts if the lock is lost. Times are in milliseconds. */
export async function withLock(client, name, { wait, lease = 30_000 }, work) {
  const owner = randomUUID();
  const loss = new AbortController();
  const lose = () => loss.abort(new LockLostError(name));
  // Gives undefined after a failure or 5 s. By default, ioredis would wait on a silent connection for ever.
  const send = (...command) =>
    Promise.race([client.call(...command).catch(() => {}), sleep(5000, undefined, { ref: false })]);
  let expiry, renewals, finished;

  function renewedAt(sent) {
    clearTimeout(expiry);
    if (!finished) expiry = setTimeout(lose, sent + lease * 0.9 - performance.now());
  }

  async function renew() {
    const sent = performance.now();
    const reply = await send("LOCK.RENEW", lease, name, owner);
    if (reply?.[0] === 1) renewedAt(sent);
    else if (reply) lose();
  }

  try {
    const { token, sent } = await acquire(client, name, owner, wait, lease);
    renewedAt(sent);
    renewals = setInterval(renew, lease / 10);
    const result = await work(token, loss.signal);
    await renew();
    loss.signal.throwIfAborted();
    return result;
  } catch (error) {
    throw loss.signal.reason ?? error;
  } finally {
    finished = true;
    clearInterval(renewals);
    clearTimeout(expiry);
    await send("LOCK.RELEASE", name, owner); // Even an acquire that failed may have been granted.
  }
}

async function acquire(client, name, owner, wait, lease) {
  const deadline = performance.now() + wait;
  for (;;) {
    const sent = performance.now();
    const left = Math.max(0, Math.ceil(deadline - sent));
    const connection = client.duplicate({
      commandTimeout: left + 5000,
      socketTimeout: undefined,
      enableOfflineQueue: true,
      retryStrategy: null,
    });
    connection.on("error", () => {}); // The call below fails too.
    let token;
    try {
      token = await connection.call("LOCK.ACQUIRE", name, owner, "LEASE", lease, "WAIT", left, "FENCED");
    } catch (error) {
      if (error.name === "ReplyError" || performance.now() > deadline) throw error;
      await sleep(200);
      continue;
    } finally {
      connection.disconnect();
    }
    if (token === null) throw new LockBusyError(name);
    // The lease began at some point since `sent`. If that may be long ago, acquire again to restart it.
    if (performance.now() - sent < lease / 3) return { token, sent };
  }
}
