import { after, afterEach, before, beforeEach, describe, test } from "node:test";
import { sandbox, withSandbox } from "leasehold";
import cases from "./cases.cjs";

// node:test sets concurrency for a whole suite, not for one test. Of the suites in cases.cjs, only
// "with a sandbox each" may run its tests concurrently.
const suite = (name, body) => describe(name, { concurrency: !!process.env.PARALLEL && name.endsWith("each") }, body);
cases({ sandbox, withSandbox }, { describe: suite, test, concurrent: test, before, after, beforeEach, afterEach });
