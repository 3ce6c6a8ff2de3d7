// Regions that are only measured: their flow, and its change from a baseline. They get no light.

import { boxDrawer } from "/dashboard/boxes.js";
import { send } from "/dashboard/connection.js";
import { element, swatch, write } from "/dashboard/dom.js";
import { plot } from "/dashboard/plots.js";
import { outline, redraw } from "/dashboard/stage.js";

const COLOURS = { A: "#56b4e9", B: "#ffffff", C: "#cc79a7", D: "#a6e22e" }, NAMES = Object.keys(COLOURS);
const BASELINE_READINGS = 10, MAX_AGE_S = 2;

export function watchedRegions(parent, rounded) {
  let regions = [], busy = false; // no regions means the whole field
  let baselines = [];
  const add = element("button");
  const drawer = boxDrawer(add, (corners_um) => (regions = [...regions, { corners_um }], (baselines = baselines.slice(0, regions.length - 1))));
  const clear = element("button", { onclick: () => ((regions = []), (baselines = []), redraw()) }, "Clear");
  const reset = element("button", { onclick: () => (baselines = []) }, "New baseline");
  const lines = element("div", { className: "hint", id: "watched" });
  parent.append(element("section", {}, element("h2", {}, "Regions"), add, element("div", { className: "row" }, reset, clear), lines));
  const courses = plot("Flow", COLOURS, { unit: "% of baseline" });

  async function update(status, unit) {
    write(add, drawer.active() ? "Drag on the image" : "Watch a region");
    add.disabled = regions.length === NAMES.length;
    clear.disabled = !regions.length;
    if (busy || !status.stages.inference.maps) return;
    const asked = regions;
    busy = true;
    const answer = await send("POST", "/measure", { value: "flow", regions }).then((each) => each.json()).catch(() => null);
    busy = false;
    if (asked !== regions) return;
    const values = answer?.age_s < MAX_AGE_S ? answer.values : [];
    const percents = NAMES.map((_, n) => {
      if ((values[n] ?? null) === null) return null;
      if ((baselines[n] ??= []).length < BASELINE_READINGS) baselines[n].push(values[n]);
      const baseline = baselines[n].reduce((sum, each) => sum + each) / baselines[n].length;
      return baseline > 0 ? (100 * values[n]) / baseline : null;
    });
    const names = NAMES.map((name, n) => (n < regions.length ? name : n ? null : "whole field"));
    courses(percents, percents[0] === null ? "–" : `${percents[0].toFixed(0)}%`, names);
    const change = (n) => (percents[n] === null ? "" : `, ${percents[n] < 100 ? "−" : "+"}${Math.abs(percents[n] - 100).toFixed(1)}%`);
    const text = (n) => `${names[n]}: ${values[n] === null ? "masked" : `${rounded(values[n])} ${unit}`}${change(n)}`;
    lines.replaceChildren(...values.map((_, n) => element("div", {}, swatch(COLOURS[NAMES[n]], text(n)))));
  }

  function draw(surface) {
    [...regions, ...drawer.pending()].forEach((region, n) => outline(surface, region, COLOURS[NAMES[n]], "transparent"));
  }

  return { onPointer: drawer.onPointer, draw, update };
}
