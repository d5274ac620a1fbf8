// How the timeline draws holds and waits, and how a reader explores them. Coordinates are the chart's pixels.
/* global document */

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { it } from "node:test";
import { URL } from "node:url";

import { open, record } from "./reader.js";
import { shop } from "./shop.js";

const shopPage = await record(shop);
const range = (length) => [...Array(length).keys()];

/** The key presses that move the focus from the top of the page, past the controls, to the chart. */
const TABS_TO_CHART = Array(6).fill("Tab");
/** The names of the locks are in the chart's left column. */
const isLockName = ({ x }) => x < 100;

/** 100 locks, each held by 50 owners in turn. */
const busyPage = await record(async (send, wait) => {
  const onEachLock = (command) => Promise.all(range(100).map((lock) => send("worker", command(`job:${lock}`))));
  for (const round of range(50)) {
    await onEachLock((lock) => `LOCK.ACQUIRE ${lock} w${round} LEASE 5000`);
    await wait(1000);
    await onEachLock((lock) => `LOCK.RELEASE ${lock} w${round}`);
  }
});

it("explains holds, waits and refusals on hover, and filters lanes", async (test) => {
  const reader = await open(test, shopPage);
  const hold = await reader.hover(await reader.label("billing · worker-a"));
  assert.match(hold, /^Held for 18s · 8 more events\n.*"worker-a".* acquired "invoice:42".*\n.* released /);
  assert.match(await reader.hover(await reader.label("×")), /^refused\n.*"request-17"/);
  const [wait] = (await reader.labels()).filter(({ text }) => text === "web-3 · order-3");
  assert.match(await reader.hover(wait), /^Waited for 11s\n.*"order-3"/);

  await reader.page.fill("#filter", " CRON-2");
  const names = (await reader.labels()).filter(isLockName).map(({ text }) => text);
  assert.deepEqual(names, ["nightly-report"]);
});

it("gives each client one colour for all its holds", async (test) => {
  const reader = await open(test, shopPage);
  const colourOf = async (text) => {
    const { x, y } = (await reader.labels()).findLast((label) => label.text === text);
    // Just left of its label, the pixel has the colour of the hold's bar.
    return (await reader.colours({ x: x - 3, y }))[0];
  };
  assert.equal(await colourOf("web-1 · order-1"), await colourOf("web-1 · order-4"));
  assert.notEqual(await colourOf("web-1 · order-1"), await colourOf("web-2 · order-2"));
});

it("counts a crowd of waiters, and gives each a row on a click", async (test) => {
  const page = await record(async (send, wait) => {
    await send("holder", "LOCK.ACQUIRE job first LEASE 60000");
    for (const waiter of range(20)) await send("pool", `LOCK.ACQUIRE job w${waiter} LEASE 60000 WAIT 9000 NOTIFY`);
    await wait(10_000);
  });
  const reader = await open(test, page);
  const lastSingle = await reader.label("pool · w7");
  const crowd = { x: 600, y: lastSingle.y + 15 };
  assert.match(await reader.hover(crowd), /^12 waiters here.*\n.*"w8"(.*\n){4}And 8 more\.$/);
  await reader.label("▸ 12 more rows");

  await reader.click(crowd);
  for (const waiter of [8, 13, 19]) {
    const details = await reader.hover(await reader.label(`pool · w${waiter}`));
    assert.deepEqual(new Set(details.match(/"w\d+"/g)), new Set([`"w${waiter}"`]));
  }
});

it("keeps the part of a long name that tells it from the others", async (test) => {
  const [long, middle] = ["tenant/".repeat(9), (part) => `orders/${"a".repeat(40)}/${part}/${"z".repeat(40)}`];
  const page = await record(async (send) => {
    for (const name of [`${long}east`, `${long}west`, middle("north"), middle("south")]) {
      await send("app", `LOCK.ACQUIRE ${name} me LEASE 1000`);
    }
  });
  const reader = await open(test, page);
  const names = (await reader.labels()).filter(isLockName);
  assert.deepEqual(
    names.map(({ text }) => text.match(/^(ord|ten).*….*(north|south|east|west)/)?.[2]),
    ["north", "south", "east", "west"],
  );
  assert.equal(await reader.hover(names[3]), `${long}west`);
});

it("shows instantaneous holds on the step scale, and on the time scale after zooming in", async (test) => {
  const page = await record(async (send, wait) => {
    for (const owner of ["ann", "bob", "eve", "late"]) {
      if (owner === "late") await wait(3_600_000);
      await send("app", `LOCK.ACQUIRE job ${owner} LEASE 1000`);
      await send("app", `LOCK.RELEASE job ${owner}`);
    }
  });
  const reader = await open(test, page);
  assert.equal(await reader.page.inputValue("#scale"), "step");
  const bob = await reader.label("app · bob");
  assert.match(await reader.hover(bob), /^Held for less than 1ms\n.*"bob"/);

  await reader.page.selectOption("#scale", "time");
  assert.match(await reader.hover({ x: 210, y: bob.y }), /^3 holds here/);
  await reader.page.focus("#chart");
  await reader.press("Home", "Home", "ArrowRight", ...range(24).map(() => "+"));
  assert.match(await reader.hover(await reader.label("app · bob")), /^Held for less than 1ms\n.*"bob"/);
});

it("stays small with ten thousand events, and describes what scrolls under a still pointer", async (test) => {
  const reader = await open(test, busyPage);
  assert.equal(await reader.text("#summary"), "100 locks · 10,000 events · 0 findings");
  assert.ok((await reader.page.locator("*").count()) < 100);

  const [first, second] = [await reader.label("job:0"), await reader.label("job:1")];
  assert.match(await reader.hover({ x: 700, y: first.y }), /"w26".* acquired "job:0"/);
  const scrollBy = (pixels) => document.getElementById("scroller").scrollBy(0, pixels);
  await reader.page.evaluate(scrollBy, 80 * (second.y - first.y));
  assert.match(await reader.text("#details"), /"w26".* acquired "job:80"/);
});

it("zooms where it is clicked twice, and pans when it is dragged", async (test) => {
  const reader = await open(test, shopPage);
  const before = await reader.label("web-2 · order-2");
  await reader.page.dblclick("#chart", { position: { x: 950, y: before.y } });
  const lastHold = async () => (await reader.labels()).findLast(({ text }) => text === "web-1 · order-4");
  const zoomed = await lastHold();
  assert.ok(!(await reader.labels()).some(({ text }) => text === "web-2 · order-2"));

  await reader.page.mouse.down();
  await reader.hover({ x: 850, y: before.y });
  await reader.page.mouse.up();
  assert.equal(Math.round(zoomed.x - (await lastHold()).x), 100);

  await reader.page.click("#zoom-fit");
  assert.deepEqual(await reader.label("web-2 · order-2"), before);
});

it("can be read by keyboard alone", async (test) => {
  const reader = await open(test, shopPage);
  assert.match(await reader.press(...TABS_TO_CHART), /^Held for 21s\n.*"account:1"/);
  assert.match(await reader.press("ArrowDown", "ArrowDown", "Home"), /^Held for 18s/);
  assert.equal(await reader.page.getByRole("status").getAttribute("id"), "details");
  assert.match(await reader.press("ArrowRight"), /^refused\n.*"request-17"/);
  assert.match(await reader.press("ArrowDown"), /^Held for 10s\n.*"nightly-report"/);
  assert.match(await reader.press("ArrowDown", "End"), /^Held for 7s\n.*"order-4"/);

  const busy = await open(test, busyPage);
  await busy.press(...TABS_TO_CHART, ...range(30).map(() => "ArrowDown"));
  assert.match(await busy.text("#details"), /acquired "job:30"/);
  await busy.label("job:30");
});

it("fits a narrow window", async (test) => {
  const reader = await open(test, shopPage, { viewport: { width: 320, height: 640 } });
  assert.match(await reader.hover(await reader.label("invoice:42")), /^invoice:42$/);
  assert.match(await reader.hover({ x: 200, y: (await reader.label("invoice:42")).y }), /^Held for 18s/);
  const widest = () => Math.max(...[...document.querySelectorAll("body *")].map((it) => it.getBoundingClientRect().right));
  assert.equal(await reader.page.evaluate(widest), 320);
});

it("follows the system's theme", async (test) => {
  const reader = await open(test, shopPage);
  assert.deepEqual(await reader.colours({ x: 2, y: 2 }), ["255,255,255"]);
  await reader.page.emulateMedia({ colorScheme: "dark" });
  assert.deepEqual(await reader.colours({ x: 2, y: 2 }), ["20,23,29"]);
});

it("shows names that look like markup as they are", async (test) => {
  const markup = "</script><!--<script><img/src=x><b/id=planted>";
  const page = await record(async (send, wait) => {
    await send(markup, ["LOCK.ACQUIRE", markup, markup, "LEASE", 1000]);
    await wait(2000);
    await send(markup, ["LOCK.RELEASE", markup, markup]);
  });
  const reader = await open(test, page);
  assert.ok((await reader.text("#findings")).includes(markup));
  assert.equal(await reader.hover({ x: 20, y: 50 }), markup);
  assert.equal(await reader.page.locator("img, #planted").count(), 0);
});

it("does not invent the start of a hold that the history lacks", async (test) => {
  const [, before, data, after] = (await readFile(new URL(shopPage), "utf8")).match(/(.*json">)(.*?)(<\/script>.*)/s);
  const records = JSON.parse(data).map((it) => ({ ...it, events: it.events.filter(({ kind }) => kind === "removed") }));
  const page = `${shopPage}.partial.html`;
  await writeFile(new URL(page), before + JSON.stringify(records) + after);

  const reader = await open(test, page);
  await reader.page.getByRole("button", { name: /^foreign-release/ }).click();
  await reader.page.focus("#chart");
  assert.match(await reader.press("Home", "End", "ArrowLeft"), /^Held since a time that the history does not have\n/);
});

it("makes a page of an empty history too", async (test) => {
  const nodes = 2;
  const reader = await open(test, await record(() => {}, nodes));
  assert.equal(await reader.text("#summary"), "0 locks · 0 events · 0 findings");
  await reader.label("No lock was used.");
  assert.equal(await reader.press(...TABS_TO_CHART, "ArrowDown", "+"), "");
});
