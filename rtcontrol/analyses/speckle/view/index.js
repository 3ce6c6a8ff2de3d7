// The view of the speckle analysis: the flow map, the time courses of regions, and photothrombosis.

import { call } from "/dashboard/connection.js";
import { byId, element, write } from "/dashboard/dom.js";
import { plot } from "/dashboard/plots.js";
import { regulationPanel } from "/dashboard/regulation.js";
import { redraw } from "/dashboard/stage.js";
import { reconstruction } from "/dashboard/picture.js";
import { watchedRegions } from "./watched.js";

const THROMBOSIS = { value: "flow", light: "lowers", relative: true, mode: "reach", set_point: 0.3 };
const INFERNO = "linear-gradient(90deg, #000004, #420a68, #932667, #dd513a, #fca50a, #fcffa4)";
const rounded = (value) => (+value.toPrecision(3)).toLocaleString("en");

export default function (first) {
  const picture = reconstruction(90), beta = element("span", { id: "flow-beta" });
  const tabs = ["Flow", "Camera"].map((name) => element("button", { role: "tab", onclick: () => choose(name) }, name));
  const trouble = element("p", { className: "hint troubled", id: "flow-trouble" });
  const recolour = element("button", { onclick: () => call("DELETE", "/picture") }, "Rescale the colours");
  const bar = element("div", { className: "tabs", role: "tablist" }, ...tabs);
  byId("view-panel").append(element("section", {}, element("h2", {}, "Image", beta), bar, trouble, recolour));
  const watched = watchedRegions(byId("view-panel"), rounded);
  const lights = first.policy?.regions && first.deflector !== "none";
  const regulation = lights ? regulationPanel(byId("view-panel"), "Photothrombosis", THROMBOSIS) : null;
  const target = lights && plot("Target", { flow: "#3ecf8e", "set point": "#8f9bad" }, { unit: "% of baseline" });
  const [low, ramp, high] = [element("span"), element("span"), element("span")];
  Object.assign(ramp.style, { width: "7rem", height: "0.6em", alignSelf: "center", borderRadius: "0.3em", background: INFERNO });
  let shown;

  function choose(name) {
    shown = name;
    tabs.forEach((tab) => (tab.ariaSelected = tab.textContent === name));
    byId("legend").replaceChildren(...(name === "Flow" ? [low, ramp, high] : []));
    redraw();
  }
  choose("Flow");

  return {
    zooms: true,
    onScene: () => shown === "Flow" && picture.refresh(),
    onPointer: (event, point) => watched.onPointer(event, point) ?? regulation?.onPointer(event, point),
    draw(surface) {
      if (shown === "Flow") picture.draw(surface);
      watched.draw(surface);
      regulation?.draw(surface);
    },
    update({ status, goal }) {
      const about = status.stages.inference, range = about.colour_range, unit = about.unit?.replace(/^1/, "");
      write(beta, about.beta ? `β ${about.beta.toPrecision(2)}` : "");
      write(trouble, about.trouble ?? (about.masked > 0.02 ? `${Math.round(100 * about.masked)}% is saturated or dark, and shown grey.` : ""));
      trouble.hidden = !trouble.textContent;
      write(low, range ? rounded(range[0]) : "");
      write(high, range ? `${rounded(range[1])} ${unit}` : "");
      watched.update(status, unit);
      regulation?.update(status, goal);
      const regulated = status.laser === "armed" && goal.regulation?.relative ? status.policy?.regions?.at(-1) : null;
      const percent = regulated?.baseline && regulated.measured !== null ? (100 * regulated.measured) / regulated.baseline : null;
      if (target) target([percent, regulated ? 100 * goal.regulation.set_point : null], percent === null ? "–" : `${percent.toFixed(0)}%`);
      if (shown === "Flow") picture.refresh();
    },
  };
}
