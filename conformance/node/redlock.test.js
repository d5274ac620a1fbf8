import Redlock from "redlock";

import { connectAll, lockContract } from "./contract.js";

const redlock = new Redlock(connectAll());

// A server's error would otherwise look like that server refusing the lock.
redlock.on("clientError", (error) => {
  throw error;
});

lockContract("redlock over three servers", async (name, leaseMs) => {
  try {
    const lock = await redlock.lock(name, leaseMs);
    return { extend: (ms) => lock.extend(ms), release: () => lock.unlock() };
  } catch (error) {
    if (error instanceof Redlock.LockError) return null;
    throw error;
  }
});
