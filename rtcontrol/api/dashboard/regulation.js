// The panel of the regulate policy: a set point, and regions that are drawn on the image.

import { call } from "./connection.js";
import { element, field, write } from "./dom.js";
import { outline } from "./stage.js";

const REGION = "#3ecf8e";

export function regulationPanel(holder, title, unit) {
  let goal = null, drawing = false, box = null;
  const put = (changes) => call("PUT", "/regulation", { ...goal, set_point: setPoint.read() ?? 0, ...changes });
  const setPoint = field("Set point", { unit, value: 0.05, onchange: () => goal && put() });
  const dose = field("Dose limit", { unit: "mJ", placeholder: "300", onchange: (value) => goal && put({ max_dose_mj: value ?? undefined }) });
  const toggle = element("button", { className: "primary", onclick: () => (goal ? call("DELETE", "/regulation") : put({ max_dose_mj: dose.read() ?? undefined })) });
  const add = element("button", { onclick: () => (drawing = !drawing) });
  const whole = element("button", { onclick: () => put({ regions: [] }) }, "Whole field");
  const state = element("span", { id: "regulation-state" }), regions = element("div", { className: "hint" });
  const rows = element("div", { className: "fields" }, setPoint.row, dose.row);
  holder.append(element("section", {}, element("h2", {}, title, state), rows, element("div", { className: "row" }, add, whole), toggle, regions));

  function onPointer(event, point) {
    if (!drawing) return undefined;
    if (event.type === "pointerdown") box = [point, point];
    else if (box && event.type === "pointermove") box[1] = point;
    else if (box && event.type === "pointerup") {
      put({ regions: [...(goal?.regions ?? []), { corners_um: box }] });
      [box, drawing] = [null, false];
    }
    return "crosshair";
  }

  function draw(surface) {
    [...(goal?.regions ?? []), ...(box ? [{ corners_um: box }] : [])].forEach((region) => outline(surface, region, REGION, "transparent"));
  }

  function update(status, { regulation }) {
    goal = regulation;
    if (goal) setPoint.show(goal.set_point), dose.show(goal.max_dose_mj ?? null);
    const held = goal && status.laser === "armed" ? (status.policy?.regions ?? []) : [];
    write(toggle, goal ? "Stop" : "Hold");
    write(add, drawing ? "Drag on the image" : "Add a region");
    whole.disabled = !goal?.regions?.length;
    write(state, !goal ? "free" : status.laser !== "armed" ? "arm to hold" : (held.find((each) => each.state !== "regulating")?.state ?? "regulating"));
    const line = ({ measured, power_mw, dose_mj }) => `${measured?.toPrecision(2) ?? "–"} ${unit} at ${power_mw.toPrecision(2)} mW, ${dose_mj.toFixed(1)} mJ so far`;
    regions.replaceChildren(...held.map((each) => element("div", {}, line(each))));
  }

  return { onPointer, draw, update };
}
