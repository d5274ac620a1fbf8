import { resolve } from "node:path";
import { Control } from "./control";
import { Leasehold } from "./leasehold";
import { testName } from "./test-name";
import type { SandboxOptions } from "./types";

/** Starts a sandbox. It ends with `stop`, or else with this process. */
export async function sandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  return new Sandbox(await Control.start(options));
}

/** Returns the message about the findings of the test that has run, or null if it has none. */
export async function checkTest(control: Control, name: string): Promise<string | null> {
  const command = ["TEST.END", resolve("build", "leasehold"), name];
  const { failure, skipped, notice } = await control.call<Record<string, string | null>>(command);
  if (skipped || notice) process.emitWarning(notice ?? `${name}: ${skipped}`);
  return failure;
}

/** A sandbox that its caller owns. Tests that share a client can take turns in it. */
export class Sandbox extends Leasehold {
  readonly #control: Control;
  /** The id of a saved copy of the data that was written before the first test. */
  #setUp?: number;

  /** @internal */
  constructor(control: Control) {
    super(control);
    this.#control = control;
  }

  /** For `beforeEach`. Resets the sandbox, and keeps only the data that was written before the first test. */
  async beginTest(): Promise<void> {
    this.#setUp ??= await this.#control.call<number>(["TEST.SAVE"]);
    await this.#control.call(["TEST.BEGIN", this.#setUp]);
  }

  /** For `afterEach`, whose argument names the test. Rejects if the test has findings, and writes its timeline. */
  async endTest(context?: unknown): Promise<void> {
    const failure = await checkTest(this.#control, testName(context));
    if (failure) throw new Error(failure);
  }

  /** Ends the sandbox's process. */
  stop(): Promise<void> {
    return this.#control.close();
  }
}
