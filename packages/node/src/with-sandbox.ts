// These are imported because a test's fake timers replace only the global functions.
import { clearTimeout, setTimeout } from "node:timers";
import { Control, toArguments } from "./control";
import { Leasehold } from "./leasehold";
import { checkTest } from "./sandbox";
import { testName } from "./test-name";
import type { SandboxOptions, TestOptions } from "./types";

type Body<Args extends unknown[]> = (server: Leasehold, ...args: Args) => unknown;
type Test<Args extends unknown[]> = (...args: Args) => Promise<void>;

/** A set-up is saved data that a test starts from. This is the id of the one that has no data. */
const EMPTY_SET_UP = 0;

/** How long an unused sandbox is kept. Jest reloads this module for each file, so sandboxes could pile up. */
const IDLE_LIMIT_MS = 1000;

/** The sandboxes that no test is using, with their options and the timers that end them. */
const idle = new Map<Control, { options: string; timer: NodeJS.Timeout }>();

/**
 * Wraps the body of a test for node:test, Vitest or Jest. The body gets a clean sandbox of its own, and then the
 * framework's arguments. The test fails if it misuses a lock there.
 */
export function withSandbox<Args extends unknown[]>(body: Body<Args>): Test<Args>;
export function withSandbox<Args extends unknown[]>(options: TestOptions, body: Body<Args>): Test<Args>;
export function withSandbox<Args extends unknown[]>(
  ...given: [Body<Args>] | [TestOptions, Body<Args>]
): Test<Args> {
  const [options, body] = given.length === 1 ? [{} as TestOptions, given[0]] : given;
  return async (...args) => {
    const name = testName(args[0]);
    const control = await borrow(options);
    // `runId` is given only when exploring, and is "first-run" or a trial's id.
    const run = async (runId?: string) => {
      await control.call(["TEST.BEGIN", EMPTY_SET_UP, runId]);
      const [outcome] = await Promise.allSettled([(async () => body(new Leasehold(control), ...args))()]);
      return { outcome, failure: await checkTest(control, name) };
    };

    const { outcome, failure } = await run(options.explore ? "first-run" : undefined);
    const failures = failure ? [failure] : [];
    if (options.explore && !failure && outcome.status === "fulfilled") {
      // A test may rightly fail when its lock is busy, so only the findings of a trial count.
      for (const trial of await control.call<string[]>(["TEST.TRIALS"])) {
        const { failure } = await run(trial);
        if (failure) failures.push(failure);
      }
    }
    giveBack(control, options);

    const thrown = outcome.status === "rejected" ? { cause: outcome.reason } : undefined;
    if (failures.length > 0) throw new Error(failures.join("\n\n"), thrown);
    if (thrown) throw thrown.cause;
  };
}

async function borrow(options: SandboxOptions): Promise<Control> {
  const wanted = toArguments(options).join(" ");
  for (const [control, { options, timer }] of idle) {
    if (options === wanted) {
      clearTimeout(timer);
      idle.delete(control);
      return control;
    }
  }
  return Control.start(options);
}

function giveBack(control: Control, options: SandboxOptions): void {
  const timer = setTimeout(() => {
    idle.delete(control);
    void control.close();
  }, IDLE_LIMIT_MS);
  idle.set(control, { options: toArguments(options).join(" "), timer: timer.unref() });
}
