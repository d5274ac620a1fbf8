// The traffic whose timeline most of the tests open, and that docs/timeline.png shows.

const DELETE_IF_OWNED = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";

/**
 * Half a minute in the life of a shop. Two transfers wait for each other, and a report outlasts its lease and then
 * deletes the next report's lock.
 */
export async function shop(send, wait) {
  // Each step is [seconds from the start, client name, command].
  const steps = [
    [3, "web-2", "LOCK.ACQUIRE account:1 transfer-8 LEASE 60000"],
    [5, "web-3", "LOCK.ACQUIRE account:2 transfer-9 LEASE 60000"],
    [11, "web-2", "LOCK.ACQUIRE account:2 transfer-8 LEASE 60000 WAIT 9000 NOTIFY"],
    [13, "web-3", "LOCK.ACQUIRE account:1 transfer-9 LEASE 60000 WAIT 9000 NOTIFY"],
    [24, "web-2", "LOCK.RELEASE account:1 transfer-8"],
    [25, "web-3", "LOCK.RELEASE account:2 transfer-9"],

    [0, "billing", "LOCK.ACQUIRE invoice:42 worker-a LEASE 6000"],
    ...[2, 4, 6, 8, 10, 12, 14, 16].map((at) => [at, "billing", "LOCK.RENEW 6000 invoice:42 worker-a"]),
    [5, "web-1", "LOCK.ACQUIRE invoice:42 request-17 LEASE 6000"],
    [18, "billing", "LOCK.RELEASE invoice:42 worker-a"],
    [20, "billing", "LOCK.ACQUIRE invoice:42 worker-b LEASE 9000"],
    [27, "billing", "LOCK.RELEASE invoice:42 worker-b"],

    [2, "cron-1", "SET nightly-report 5b1f0c7e92ad4e31 NX PX 10000"],
    [7, "cron-2", "SET nightly-report 0d6a44c1e7b3f985 NX PX 10000"],
    [14, "cron-2", "SET nightly-report c83e19f4a6d0725b NX PX 10000"],
    [21, "cron-1", "DEL nightly-report"],
    [23, "cron-2", ["EVAL", DELETE_IF_OWNED, 1, "nightly-report", "c83e19f4a6d0725b"]],

    [1, "web-1", "LOCK.ACQUIRE stock:7 order-1 LEASE 30000"],
    [2.5, "web-2", "LOCK.ACQUIRE stock:7 order-2 LEASE 30000 WAIT 20000 NOTIFY"],
    [4, "web-3", "LOCK.ACQUIRE stock:7 order-3 LEASE 30000 WAIT 20000 NOTIFY"],
    [8, "web-1", "LOCK.RELEASE stock:7 order-1"],
    [15, "web-2", "LOCK.RELEASE stock:7 order-2"],
    [17, "web-1", "LOCK.ACQUIRE stock:7 order-4 LEASE 30000 WAIT 20000 NOTIFY"],
    [23, "web-3", "LOCK.RELEASE stock:7 order-3"],
    [30, "web-1", "LOCK.RELEASE stock:7 order-4"],
  ];
  let now = 0;
  for (const [at, client, command] of steps.sort(([a], [b]) => a - b)) {
    await wait((at - now) * 1000);
    await send(client, command);
    now = at;
  }
}
