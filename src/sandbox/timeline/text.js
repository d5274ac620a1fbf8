// Formats numbers and names for the timeline page.

const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const seconds = (ms) => `${ms / 1000}s`;
const duration = (ms) => (ms === 0 ? "less than 1ms" : ms < 1000 ? `${ms}ms` : seconds(ms));

/** Joins the parts with a dot, and skips any part that is empty or false. */
const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** Returns a short label for an event's owner: its client and thread if they have names, and its shortened UUID. */
function ownerLabel({ owner, client, thread, sender }) {
  // An event that has a sender came on the sender's connection, not on the owner's.
  const named = !sender && client !== owner && !client.startsWith("connection ");
  const short = owner.replace(/^([0-9a-f]{8})-[0-9a-f-]{27}/, "$1");
  return joined(named && client, !owner.includes(`:${thread}`) && thread, short) || client;
}

/** How many characters two names share at their start. */
function sharedLength(name, other) {
  const [these, those] = [[...name], [...other]];
  const index = these.findIndex((character, at) => character !== those[at]);
  return index < 0 ? these.length : index;
}

/**
 * Shortens a name to `length` characters. The result has the name's start and its end. If that would hide the
 * character at index `keep`, the result has the start and the part around that character instead.
 */
function shorten(name, length, keep = 0) {
  const characters = [...name];
  if (characters.length <= length) return name;
  const part = (from, to) => characters.slice(from, to).join("");
  const head = Math.floor(length / 3);
  const tail = length - head - 1;
  if (keep < head || keep >= characters.length - tail) return `${part(0, head)}…${part(characters.length - tail)}`;
  const from = Math.max(head, keep - Math.floor((tail - 1) / 2));
  return `${part(0, head)}${from > head ? "…" : ""}${part(from, from + tail - 1)}…`;
}
