import { basename } from "node:path";

/** What the frameworks say about the running test. */
interface Context {
  /** node:test's name of the test. */
  name?: string;
  /** The same with the names of its suites, from Node 20.16 on. */
  fullName?: string;
  /** Vitest's description of the test. */
  task?: { name: string; file: { name: string } };
}

interface Jest {
  expect?: { getState?(): { testPath?: string; currentTestName?: string } };
}

/** A name for the timeline of the running test, from the argument that its framework has passed to it. */
export function testName(argument: unknown): string {
  const { task, fullName, name } = (argument ?? {}) as Context;
  if (task) return `${task.file.name} ${task.name}`;
  // Jest passes no context, and has the name in its global `expect`.
  const jest = (globalThis as Jest).expect?.getState?.();
  return `${basename(jest?.testPath ?? process.argv[1] ?? "")} ${jest?.currentTestName ?? fullName ?? name ?? "test"}`;
}
