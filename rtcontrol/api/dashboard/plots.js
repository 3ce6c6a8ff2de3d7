// Strip charts of the last half minute.

import { byId, element, roundDown, sharp, swatch, write } from "./dom.js";

const WINDOW_S = 30, GAP_S = 1.5;

// `series` maps each name to its colour. The first `stacked` of them are drawn as bands on top of each other.
export function plot(title, series, { unit, stacked = 0, log = false } = {}) {
  const value = element("output"), canvas = element("canvas", { ariaLabel: title }), key = element("div", { className: "key" });
  const area = element("div", { className: "area" }, canvas);
  byId("plots").append(element("section", { className: "plot" }, element("h2", {}, title, element("span", {}, unit ?? ""), value), area, key));
  const colours = Object.values(series), labels = Object.entries(series).map(([name, colour]) => swatch(colour, name));
  key.append(...labels);
  let samples = [];

  // A null value means unknown.
  return function add(values, headline, texts = []) {
    const now = performance.now() / 1000;
    let sum = 0;
    const heights = values.map((each, n) => (each === null ? null : n < stacked ? (sum += each) : each));
    samples = [...samples.filter(({ time }) => time > now - WINDOW_S), { time: now, heights }];
    write(value, headline);
    texts.forEach((text, n) => {
      labels[n].hidden = text === null;
      write(labels[n], text ?? "");
    });
    if (!document.hidden) draw(now);
  };

  function draw(now) {
    const { context, width, height, rem } = sharp(canvas);
    const ticks = ticksFor(samples.flatMap(({ heights }) => heights).filter((each) => (log ? each > 0 : each)), log);
    const [left, top, bottom] = [2.7 * rem, 0.5 * rem, height - 1.15 * rem], scale = log ? Math.log : Number;
    const x = (time) => width - ((now - time) / WINDOW_S) * (width - left);
    const y = (each) => bottom - Math.max(0, (scale(each) - scale(ticks[0])) / (scale(ticks.at(-1)) - scale(ticks[0]))) * (bottom - top);
    Object.assign(context, { textAlign: "right", textBaseline: "middle", lineWidth: 1.5, lineJoin: "round" });
    for (const tick of ticks) {
      context.fillStyle = "#222b39";
      context.fillRect(left, Math.round(y(tick)), width, 1);
      context.fillStyle = "#8f9bad";
      context.fillText(tick >= 1e4 ? `${tick / 1000}k` : `${+tick.toPrecision(3)}`, left - 0.4 * rem, y(tick));
    }
    context.fillText("now", width, height - 0.4 * rem);
    context.textAlign = "left";
    context.fillText(`−${WINDOW_S} s`, left, height - 0.4 * rem);
    for (let n = colours.length - 1; n >= 0; n--) {
      context.fillStyle = context.strokeStyle = colours[n];
      for (const run of runs(samples, n)) {
        context.beginPath();
        run.forEach(({ time, heights }) => context.lineTo(x(time), y(heights[n])));
        if (n >= stacked) context.stroke();
        else [run.at(-1), run[0]].forEach(({ time }) => context.lineTo(x(time), bottom)), context.fill();
      }
    }
  }
}

function ticksFor(values, log) {
  const highest = values.length ? Math.max(...values) : log ? 1000 : 1;
  if (log) {
    const low = Math.floor(Math.log10(values.length ? Math.max(Math.min(...values), highest / 1e4) : 10));
    return Array.from({ length: Math.max(2, Math.ceil(Math.log10(highest)) - low + 1) }, (_, n) => 10 ** (low + n));
  }
  const [bottom, top] = [Math.min(0, ...values), Math.max(0, highest)], step = roundDown((top - bottom) / 1.8), first = Math.floor(bottom / step);
  return Array.from({ length: Math.ceil((1.03 * top) / step) + 1 - first }, (_, n) => (first + n) * step);
}

// Splits the samples at gaps, so that no line is drawn across missing data.
function runs(samples, n) {
  const found = [];
  samples.forEach((sample, at) => {
    if (sample.heights[n] === null) return;
    const before = samples[at - 1];
    if (!before || before.heights[n] === null || sample.time - before.time > GAP_S) found.push([]);
    found.at(-1).push(sample);
  });
  return found;
}
