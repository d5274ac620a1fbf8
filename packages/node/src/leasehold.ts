import type { Command, Control } from "./control";
import type { Fault, Finding, LockEvent } from "./types";

/**
 * Where a sandbox listens, and the calls that control it. Times are in milliseconds.
 *
 * With several nodes, a call goes to all of them and the address is the first one's. `node` picks one.
 */
export class Leasehold {
  /** The URL for clients. It has the password, if there is one. */
  readonly url: string;
  /** The URL of each node. */
  readonly urls: string[];
  readonly host: string;
  readonly port: number;
  readonly password?: string;
  /** The Sentinel's address, and the name by which it knows the server. */
  readonly sentinel?: { host: string; port: number; master: string };
  readonly #control: Control;
  readonly #node?: number;

  /** @internal */
  constructor(control: Control, node?: number) {
    const { nodes, password, sentinel } = control.ready;
    ({ url: this.url, host: this.host, port: this.port } = nodes[(node ?? 1) - 1]);
    this.urls = nodes.map(({ url }) => url);
    this.password = password;
    this.sentinel = sentinel;
    this.#control = control;
    this.#node = node;
  }

  /** One node alone. They are numbered from 1, as in findings. */
  node(number: number): Leasehold {
    const { urls } = this;
    if (!urls[number - 1]) throw new RangeError(`there is no node ${number}; the nodes are 1 to ${urls.length}`);
    return new Leasehold(this.#control, number);
  }

  /** Stops the clock, so that a slow machine ends no lease. */
  async freeze(): Promise<void> {
    await this.#call("SANDBOX.CLOCK", "FREEZE");
  }

  /** Lets the clock run on. */
  async resume(): Promise<void> {
    await this.#call("SANDBOX.CLOCK", "RESUME");
  }

  /**
   * Moves the clock as if the application were paused: no lease is renewed meanwhile. With `renewing`, it is as if
   * the work were slow: a lease that a watchdog renews does not expire.
   */
  async advance(ms: number, { renewing = false } = {}): Promise<void> {
    await this.#call("SANDBOX.CLOCK", "ADVANCE", ms, renewing ? "RENEWING" : undefined);
  }

  /** Ends the lease of a key now. */
  async expire(key: string): Promise<void> {
    await this.#call("SANDBOX.EXPIRE", key);
  }

  /** Resolves once that many clients wait for the lock, and rejects if they do not in time. */
  async awaitWaiters(key: string, count = 1, { timeout = 30_000 } = {}): Promise<void> {
    const came = await this.#call("SANDBOX.AWAIT", key, "WAITERS", count, "TIMEOUT", timeout);
    if (!came) throw new Error(`fewer than ${count} waited for ${key} after ${timeout} ms`);
  }

  /** Makes something go wrong, until the fault is used up or cleared, or the test ends. */
  async inject(fault: Fault): Promise<void> {
    const argument = fault.action === "error" ? fault.text : fault.action === "delay" ? fault.ms : undefined;
    const names = ["command", "key", "client", "skip", "times"] as const;
    const options = names.flatMap((name) => (fault[name] === undefined ? [] : [name, fault[name]]));
    await this.#call("SANDBOX.FAULT", "ADD", fault.action, argument, ...options);
  }

  async clearFaults(): Promise<void> {
    await this.#call("SANDBOX.FAULT", "CLEAR");
  }

  /** Saves the current data as the last that reached a replica. A failover goes back to it. */
  async checkpoint(): Promise<void> {
    await this.#call("SANDBOX.CHECKPOINT");
  }

  /** Restores the checkpoint's data, or empties the server if there is no checkpoint, and drops every connection. */
  async failover(): Promise<void> {
    await this.#call("SANDBOX.FAILOVER");
  }

  /** Drops every connection, and refuses new ones until a restart. */
  async takeDown(): Promise<void> {
    await this.#call("SANDBOX.STOP");
  }

  /** Stops the server if it is running, and starts it again on the same port, with its data or empty. */
  async restart({ empty = false } = {}): Promise<void> {
    await this.#call("SANDBOX.RESTART", empty ? "EMPTY" : undefined);
  }

  /** What has happened in this test to every lock, or to one. */
  history(key?: string): Promise<LockEvent[]> {
    return this.#call("SANDBOX.HISTORY", key);
  }

  /** The findings, if the test ended now. They still fail the test, unless it calls `expect`. */
  findings(): Promise<Finding[]> {
    return this.#call("SANDBOX.FINDINGS");
  }

  /** What is only suspicious. A hint fails no test. */
  async hints(): Promise<Finding[]> {
    const everything = await this.#call<Finding[]>("SANDBOX.FINDINGS", "ALL");
    return everything.filter(({ severity }) => severity === "hint");
  }

  /** Requires a finding of this kind, such as `expired-while-held`. Such findings no longer fail the test. */
  async expect(kind: string, key?: string): Promise<void> {
    await this.#call("TEST.EXPECT", kind, key);
  }

  /** Reports nothing in this test, or nothing of one kind, about the keys that match. */
  async ignore(glob: string, kind?: string): Promise<void> {
    await this.#call("SANDBOX.IGNORE", glob, kind && "KIND", kind);
  }

  /** The history and the findings of this test, as an HTML page. */
  timeline(): Promise<string> {
    return this.#call("TEST.TIMELINE");
  }

  #call<T>(...command: Command): Promise<T> {
    return this.#control.call(command, this.#node);
  }
}
