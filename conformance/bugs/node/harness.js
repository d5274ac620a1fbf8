// Runs a planted bug and its correct twin, and checks what the sandbox reports.
import assert from "node:assert/strict";
import process from "node:process";
import { it } from "node:test";

import Redis from "ioredis";

const connect = () => new Redis(process.env.REDIS_URL, { protocol: 2 });

/** Sends a SANDBOX command, on a connection that the application does not use. */
export async function sandbox(command, ...args) {
  const control = connect();
  try {
    return await control.call(`SANDBOX.${command}`, ...args);
  } finally {
    control.disconnect();
  }
}

/** Slow work: time passes, and leases that are renewed in the background are kept up. */
export const work = (seconds) => sandbox("CLOCK", "ADVANCE", seconds * 1000, "RENEWING");

/** A blocked event loop: time passes, and nothing is renewed. */
export const pause = (seconds) => sandbox("CLOCK", "ADVANCE", seconds * 1000);

/** Resolves once the lock's history has a renewal. */
export async function renewal(key) {
  while (!(await sandbox("HISTORY", key)).some((entry) => field(entry, "event") === "renewed"));
}

const field = (entry, name) => entry[entry.indexOf(name) + 1];

/**
 * Makes two tests of `program(client, fixed, test)`: the bug, and with `fixed` its correct twin.
 * The bug must get exactly the `findings`, and the `hint` if one is given. If `rejects` is given, the bug must
 * reject with an error that matches it. The twin must resolve, with no finding and without that hint.
 */
export function bug(title, { findings = [], hint, rejects }, program) {
  for (const fixed of [false, true]) {
    it(`${title} (${fixed ? "twin" : "bug"})`, { timeout: 60_000 }, async (test) => {
      await sandbox("RESET");
      await sandbox("CLOCK", "FREEZE");
      const client = connect();
      test.after(() => client.disconnect());
      const run = program(client, fixed, test);
      await (rejects && !fixed ? assert.rejects(run, rejects) : run);

      const report = await sandbox("FINDINGS", "ALL");
      const kinds = (severity) =>
        new Set(report.filter((entry) => field(entry, "severity") === severity).map((entry) => field(entry, "kind")));
      const texts = report.map((entry) => ["severity", "kind", "text"].map((name) => field(entry, name)).join(" "));
      assert.deepEqual(kinds("finding"), new Set(fixed ? [] : findings), `reported: ${texts.join("\n")}`);
      if (hint) assert.equal(kinds("hint").has(hint), !fixed, `reported: ${texts.join("\n")}`);
    });
  }
}
