// Has a sandbox write its timeline, and operates that page in headless Chromium as a person would.
/* global CanvasRenderingContext2D, DOMPoint, document, requestAnimationFrame, window */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { on, once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { env } from "node:process";
import { createInterface } from "node:readline";
import { after } from "node:test";

import Redis from "ioredis";
import { chromium } from "playwright-core";

const folder = await mkdtemp(`${tmpdir()}/timeline-`);
const browser = await chromium.launch({ executablePath: env.CHROMIUM });
after(() => Promise.all([browser.close(), rm(folder, { recursive: true })]));
let pages = 0;

/**
 * Runs `story(send, wait)` on a sandbox with a frozen clock, and returns the URL of the timeline.
 * `send(client, command, node)` uses that client's connection, and `wait(ms)` advances the first node's clock.
 */
export async function record(story, nodes = 1) {
  const file = `${folder}/${++pages}.html`;
  const options = ["sandbox", "--nodes", nodes, "--timeline", file];
  const sandbox = spawn(env.LEASEHOLD_SERVER, options, { stdio: ["ignore", "pipe", "ignore"] });
  const urls = [];
  for await (const [url] of on(createInterface(sandbox.stdout), "line")) if (urls.push(url) === nodes) break;

  const connections = new Map();
  function send(client, command, node = 1) {
    const id = `${client} ${node}`;
    if (!connections.has(id)) {
      connections.set(id, new Redis(urls[node - 1], { connectionName: client, protocol: 3, retryStrategy: null }));
    }
    return connections.get(id).call(...(Array.isArray(command) ? command : command.split(" ")));
  }
  try {
    for (let node = 1; node <= nodes; node++) await send("test", "SANDBOX.CLOCK FREEZE", node);
    await story(send, (ms) => send("test", `SANDBOX.CLOCK ADVANCE ${ms}`));
  } finally {
    sandbox.kill();
    await once(sandbox, "exit");
  }
  return `file://${file}`;
}

/** Runs in the page. A canvas keeps no text, so this notes each text of the latest drawing, and where it is. */
function noteTexts() {
  const { fillText, scale } = CanvasRenderingContext2D.prototype;
  Object.assign(CanvasRenderingContext2D.prototype, {
    // A drawing begins by setting the scale.
    scale(...factors) {
      window.texts = [];
      scale.apply(this, factors);
    },
    fillText(text, left, top) {
      const { x, y } = this.getTransform().transformPoint(new DOMPoint(left, top));
      window.texts.push({ text, x, y, dimmed: this.globalAlpha < 1 });
      fillText.call(this, text, left, top);
    },
  });
}

/** Opens the page until the test ends. The test fails if the page's script throws. */
export async function open(test, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 600 }, ...options });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  test.after(() => page.close().then(() => assert.deepEqual(errors, [])));
  await page.addInitScript(noteTexts);
  await page.goto(url);
  return new Reader(page);
}

class Reader {
  constructor(page) {
    this.page = page;
  }

  /** A scroll or a resize is noticed in one frame, and drawn in the next. */
  async drawn() {
    for (let frame = 0; frame < 3; frame++) await this.page.evaluate(() => new Promise(requestAnimationFrame));
  }

  async text(selector) {
    await this.drawn();
    return this.page.textContent(selector);
  }

  /** The texts on the chart, each with its `x` and `y` there and whether it is `dimmed`. */
  async labels() {
    await this.drawn();
    return this.page.evaluate(() => window.texts);
  }

  async label(text) {
    const labels = await this.labels();
    return labels.find((label) => label.text === text) ?? assert.fail(`no "${text}" in ${labels.map((it) => it.text)}`);
  }

  /** Moves the pointer to a point of the chart, and returns the details that are shown. */
  async hover({ x, y }) {
    const chart = await this.page.locator("#chart").boundingBox();
    await this.page.mouse.move(chart.x + x, chart.y + y);
    return this.text("#details");
  }

  async click(position) {
    await this.page.click("#chart", { position: { x: position.x, y: position.y } });
  }

  /** Presses keys in turn, and returns the details that are shown. */
  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
    return this.text("#details");
  }

  /** The colours of the chart's pixels in a rectangle, as `red,green,blue`. */
  async colours({ x, y, width = 1, height = 1 }) {
    await this.drawn();
    const read = (area) => [...document.getElementById("chart").getContext("2d").getImageData(...area).data];
    const bytes = await this.page.evaluate(read, [x, y, width, height]);
    return Array.from({ length: bytes.length / 4 }, (_, pixel) => bytes.slice(pixel * 4, pixel * 4 + 3).join());
  }
}
