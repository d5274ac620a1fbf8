// How the timeline shows findings and hints.

import assert from "node:assert/strict";
import { env } from "node:process";
import { it } from "node:test";

import { open, record } from "./reader.js";
import { shop } from "./shop.js";

const shopPage = await record(shop);
const RED = "207,31,40";

const choose = (reader, kind) => reader.page.getByRole("button", { name: new RegExp(`^${kind}`) }).click();
// A lane is one lock's row in the chart. Its name is in the left margin.
const laneNames = async (reader) => (await reader.labels()).filter(({ x }) => x < 100).map(({ text }) => text);

/** The lease runs out, and the owner then comes back for the lock. */
async function releaseLate(send, lock, node = 1) {
  await send("app", `LOCK.ACQUIRE ${lock} slow LEASE 1000`, node);
  await send("test", "SANDBOX.CLOCK ADVANCE 2000", node);
  await send("app", `LOCK.RELEASE ${lock} slow`, node);
}

it("marks a finding's holds and zooms to them, until Escape", async (test) => {
  const reader = await open(test, shopPage);
  await reader.page.fill("#filter", "invoice");
  await choose(reader, "foreign-release");
  assert.equal((await laneNames(reader))[0], "nightly-report");
  const victim = await reader.label("cron-2 · c83e19f4a6d0725b");
  assert.deepEqual([victim.dimmed, (await reader.label("billing · worker-a")).dimmed], [false, true]);

  await reader.press("Escape");
  assert.equal((await reader.label("billing · worker-a")).dimmed, false);
  await reader.page.click("#zoom-fit");
  assert.notEqual((await reader.label("cron-2 · c83e19f4a6d0725b")).x, victim.x);
});

it("joins the two sides of a deadlock", async (test) => {
  const reader = await open(test, shopPage, { viewport: { width: 1200, height: 680 } });
  const [first, second] = [await reader.label("account:1"), await reader.label("account:2")];
  // This row of pixels is at the bottom of the first lane, where nothing is drawn but the deadlock's two arrows.
  const between = await reader.colours({ x: 200, y: second.y - 27, width: 1000 });
  // An arrow's edges blend with the background, so any colour with little green counts as red.
  const isRed = (colour) => colour?.split(",")[1] < 128;
  const arrowLeftEdges = between.filter((colour, x) => isRed(colour) && !isRed(between[x - 1]));
  assert.equal(arrowLeftEdges.length, 2);
  assert.ok((await reader.colours({ x: 200, y: first.y, width: 1000 })).includes(RED));

  if (env.TIMELINE_SCREENSHOT) await reader.page.screenshot({ path: env.TIMELINE_SCREENSHOT });
});

it("lists hints after findings, each with its remedy", async (test) => {
  const page = await record(async (send) => {
    await send("app", "LOCK.ACQUIRE debounce me LEASE 1000");
    await send("test", "SANDBOX.CLOCK ADVANCE 2000");
    await releaseLate(send, "job");
  });
  const reader = await open(test, page);
  assert.match(await reader.text("#summary"), /1 finding · 1 hint$/);
  const [finding, hint] = await reader.page.locator("#findings li").allInnerTexts();
  assert.match(finding, /^expired-while-held\n.*"job".*\n.+\.$/);
  assert.match(hint, /^expired-while-held\nhint\n.*"debounce".*\n.+\.$/);
  assert.match(await reader.hover(await reader.label("▽")), /^expired-while-held · hint\n.*"debounce"/);
});

it("names a finding's node", async (test) => {
  const reader = await open(test, await record((send) => releaseLate(send, "job", 2), 3));
  assert.match(await reader.text("#findings"), /^expired-while-heldnode 2/);
  assert.match(await reader.hover(await reader.label("▼")), /^expired-while-held · node 2\n/);
});

it("goes back to the test in which an unread finding was made", async (test) => {
  const page = await record(async (send) => {
    await releaseLate(send, "earlier");
    await send("test", "SANDBOX.RESET");
    await send("app", "LOCK.ACQUIRE later me LEASE 60000");
    await send("app", "LOCK.RELEASE later me");
  });
  const reader = await open(test, page);
  assert.deepEqual(await laneNames(reader), ["later"]);
  await choose(reader, "expired-while-held before the first reset");
  assert.deepEqual(await laneNames(reader), ["earlier"]);
  await reader.page.selectOption("#period", "since the last reset");
  assert.deepEqual(await laneNames(reader), ["later"]);
});

it("gives a lane to each of two very long names that differ at the end", async (test) => {
  const page = await record(async (send) => {
    for (const end of ["east", "west"]) await send("app", `LOCK.ACQUIRE ${"x".repeat(296)}${end} me LEASE 1000`);
  });
  const names = await laneNames(await open(test, page));
  assert.equal(new Set(names).size, 2, names.join());
});
