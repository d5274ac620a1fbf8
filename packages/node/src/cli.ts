#!/usr/bin/env node
// `npx leasehold` runs the binary for this machine, and exits with the binary's status.
import { spawn } from "node:child_process";
import { constants } from "node:os";
import { binary } from "./binary";

const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
// A terminal sends Ctrl-C to both processes, so it is not passed on.
process.on("SIGINT", () => {});
process.on("SIGTERM", () => child.kill());
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
