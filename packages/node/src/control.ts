import { type ChildProcess, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { binary } from "./binary";
import type { SandboxOptions } from "./types";

/** The first line of output, which says where the sandbox listens. */
export interface Ready {
  nodes: { url: string; host: string; port: number }[];
  password?: string;
  sentinel?: { host: string; port: number; master: string };
}

/** The words of a command. Those that are undefined are left out. */
export type Command = (string | number | undefined)[];

interface Waiter {
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** The `Ready` line has no id, so it is treated as the answer to a request with this id. */
const READY_ID = 0;
const ENDED = "the sandbox has ended; any message of its own is on standard error";

/** The options for the command line. Tests whose options are equal can use the same process. */
export function toArguments({ nodes = 1, cluster, sentinel, password }: SandboxOptions): string[] {
  const flags = [
    nodes !== 1 && `--nodes=${nodes}`,
    cluster && "--cluster",
    sentinel && "--sentinel",
    password && `--password=${password}`,
  ];
  return flags.flatMap((flag) => flag || []);
}

/**
 * A `leasehold sandbox --control` process, and the lines of JSON that pass through its standard streams.
 * The sandbox exits when its input closes, so it never outlives this Node process, even one that is killed.
 */
export class Control {
  ready!: Ready;
  readonly #child: ChildProcess;
  readonly #input: Socket;
  readonly #output: Socket;
  readonly #unanswered = new Map<number, Waiter>();
  readonly #exited: Promise<unknown>;
  #lastId = READY_ID;
  /** Why no more calls can be made. It is undefined while the sandbox runs. */
  #ended?: Error;

  static async start(options: SandboxOptions): Promise<Control> {
    const control = new Control(toArguments(options));
    control.ready = await control.#answer<Ready>(READY_ID);
    return control;
  }

  private constructor(options: string[]) {
    this.#child = spawn(binary(), ["sandbox", "--control", ...options], {
      stdio: ["pipe", "pipe", "inherit"],
      windowsHide: true,
    });
    this.#input = this.#child.stdin as Socket;
    this.#output = this.#child.stdout as Socket;
    this.#exited = new Promise((resolve) => this.#child.on("exit", resolve));
    this.#child.on("error", (error) => this.#end(error));
    this.#input.on("error", (error) => this.#end(error));
    // This listener runs before readline's, which would pass on a last line that a dying sandbox cut short.
    this.#output.on("end", () => this.#end(new Error(ENDED)));
    createInterface({ input: this.#output }).on("line", (line) => this.#receive(line));
    // Only a call that waits for its answer keeps Node running.
    this.#child.unref();
    this.#input.unref();
  }

  /** Runs a command on one node, or on all, and returns its result. */
  async call<T>(command: Command, node?: number): Promise<T> {
    if (this.#ended) throw this.#ended;
    const id = ++this.#lastId;
    const words = command.filter((word) => word !== undefined).map(String);
    this.#input.write(`${JSON.stringify({ id, node, command: words })}\n`);
    return this.#answer(id);
  }

  /** Ends the process, and waits until it has gone. */
  async close(): Promise<void> {
    if (this.#ended) return;
    this.#end(new Error("the sandbox has been stopped"));
    this.#child.ref();
    this.#input.end();
    await this.#exited;
  }

  #answer<T>(id: number): Promise<T> {
    this.#output.ref();
    return new Promise<unknown>((resolve, reject) => this.#unanswered.set(id, { resolve, reject })) as Promise<T>;
  }

  #receive(line: string): void {
    if (this.#ended) return;
    const reply = JSON.parse(line) as { id?: number; result?: unknown; error?: string };
    const id = reply.id ?? READY_ID;
    const waiter = this.#unanswered.get(id);
    this.#unanswered.delete(id);
    if (this.#unanswered.size === 0) this.#output.unref();
    if (reply.error === undefined) waiter?.resolve(id === READY_ID ? reply : reply.result);
    else waiter?.reject(new Error(reply.error));
  }

  #end(reason: Error): void {
    this.#ended ??= reason;
    for (const waiter of this.#unanswered.values()) waiter.reject(reason);
    this.#unanswered.clear();
  }
}
