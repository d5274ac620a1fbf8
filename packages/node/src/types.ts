/** How a sandbox is started. */
export interface SandboxOptions {
  /** How many independent servers to start, as for Redlock. */
  nodes?: number;
  /** Whether the server poses as a Redis Cluster. */
  cluster?: boolean;
  /** Whether to start sentinels through which clients find the server. */
  sentinel?: boolean;
  /** The password that clients must give. */
  password?: string;
}

export interface TestOptions extends SandboxOptions {
  /** Runs the test again for each of the explorer's trials, with a rival or a fault at one of its lock steps. */
  explore?: boolean;
}

type FaultAction =
  /** Answers with this error, which starts with a code such as `ERR`, and does not run the request. */
  | { action: "error"; text: string }
  /** Holds back the request, and those behind it on its connection. */
  | { action: "delay"; ms: number }
  /** Closes the connection before the request runs or after it, or loses a published message. */
  | { action: "disconnect" | "drop-reply" | "drop-publish" | "drop-script-publish" };

/** Something that goes wrong, and the requests that it applies to. */
export type Fault = FaultAction & {
  /** Applies only to requests of this name, such as `EVALSHA`. */
  command?: string;
  /** Applies only to requests with a key or channel that matches this glob. */
  key?: string;
  /** Applies only to connections with this client name. */
  client?: string;
  /** Lets this many matching requests pass first. */
  skip?: number;
  /** Ends after acting this many times. */
  times?: number;
};

/** One thing that happened to a lock. */
export interface LockEvent {
  /** What happened, such as `acquired`, `refused` or `expired`. */
  event: string;
  key: string;
  /** The value that identifies who held the lock or asked for it. */
  owner: string;
  /** The name of the connection. */
  client: string;
  /** The event as a sentence. */
  text: string;
  /** Milliseconds from the start of the test, on the sandbox's clock. */
  time: number;
  /** The lease that was set, in milliseconds. */
  lease?: number;
  /** The node on which it happened, from 1. */
  node: number;
}

/** A misuse of a lock that the traffic proves or, if it is a hint, only suggests. */
export interface Finding {
  /** The kind's name, such as `expired-while-held`. */
  kind: string;
  severity: "finding" | "hint";
  key?: string;
  /** What happened. */
  text: string;
  /** What to do about it. */
  remedy: string;
  /** Milliseconds from the start of the test, on the sandbox's clock. */
  time: number;
  /** The node on which it happened, from 1. */
  node: number;
  /** The events that show it. */
  events: LockEvent[];
}
