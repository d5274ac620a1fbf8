// What the scripts in timeline.rs use to work the page as its reader would.
/* eslint no-unused-vars: off */

const [chart, scroller] = ["chart", "scroller"].map((id) => document.getElementById(id));
const said = [];
const say = (...things) => said.push(...things.map(String));
const text = (id) => document.getElementById(id).textContent;
const drawn = () => new Promise((resolve) => setTimeout(resolve, 200));

// The details at this fraction of the time axis, and this many pixels down.
function hover(fraction, y) {
  const { left, top, width } = chart.getBoundingClientRect();
  const place = { clientX: left + 190 + fraction * (width - 208), clientY: top + y };
  chart.dispatchEvent(new PointerEvent("pointermove", place));
  return text("details");
}

// How many colours cover a good part of the chart.
function colours() {
  const counts = new Map();
  const { data } = chart.getContext("2d").getImageData(0, 0, chart.width, chart.height);
  for (const pixel of new Uint32Array(data.buffer)) counts.set(pixel, (counts.get(pixel) ?? 0) + 1);
  return [...counts.values()].filter((count) => count > 1000).length;
}

function click(id) {
  document.getElementById(id).click();
  return drawn();
}

function type(value) {
  Object.assign(document.getElementById("filter"), { value }).dispatchEvent(new Event("input"));
  return drawn();
}

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  return drawn();
}

function finish() {
  const textContent = JSON.stringify(said).replaceAll("<", "\\u003c");
  document.body.append(Object.assign(document.createElement("script"), { id: "said", type: "text/plain", textContent }));
}

await drawn();
