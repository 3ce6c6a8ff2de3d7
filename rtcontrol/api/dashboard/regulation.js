// The panel of the regulate policy: a set point, and regions that are drawn on the image.

import { call } from "./connection.js";
import { element, field, write } from "./dom.js";
import { outline } from "./stage.js";

const REGION = "#3ecf8e";

// Once toggled, the next drag on the image draws a rectangle, whose corners go to `done`.
export function boxDrawer(done) {
  let drawing = false, box = null;
  function onPointer(event, point) {
    if (!drawing) return undefined;
    if (event.type === "pointerdown") box = [point, point];
    else if (box && event.type === "pointermove") box[1] = point;
    else if (box && event.type === "pointerup") {
      if (box[0].every((um, axis) => um !== box[1][axis])) done(box);
      [box, drawing] = [null, false];
    }
    return "crosshair";
  }
  return { onPointer, toggle: () => (drawing = !drawing), active: () => drawing, pending: () => (box ? [{ corners_um: box }] : []) };
}

// `request` holds what a new regulation asks for beyond its set point. One that is to be reached needs a region.
export function regulationPanel(holder, title, unit, request = {}, usualSetPoint = 0.05) {
  let goal = null;
  const lasting = request.mode === "reach";
  const put = (changes) => call("PUT", "/regulation", { ...(goal ?? { ...request, max_dose_mj: dose.read() ?? undefined }), set_point: setPoint.read() ?? 0, ...changes });
  const setPoint = field(request.relative ? "Of the baseline" : "Set point", { unit, value: usualSetPoint, onchange: () => goal && put() });
  const dose = field("Dose limit", { unit: "mJ", placeholder: "300", onchange: (value) => goal && put({ max_dose_mj: value ?? undefined }) });
  const toggle = element("button", { className: "primary", onclick: () => (goal ? call("DELETE", "/regulation") : put()) });
  const drawer = boxDrawer((corners_um) => put({ regions: [...(goal?.regions ?? []), { corners_um }] }));
  const add = element("button", { onclick: drawer.toggle });
  const whole = element("button", { hidden: lasting, onclick: () => put({ regions: [] }) }, "Whole field");
  const state = element("span", { id: "regulation-state" }), regions = element("div", { className: "hint" });
  const rows = element("div", { className: "fields" }, setPoint.row, dose.row);
  holder.append(element("section", {}, element("h2", {}, title, state), rows, element("div", { className: "row" }, add, whole), toggle, regions));

  function draw(surface) {
    [...(goal?.regions ?? []), ...drawer.pending()].forEach((region) => outline(surface, region, REGION, "transparent"));
  }

  function update(status, { regulation }) {
    goal = regulation;
    if (goal) setPoint.show(goal.set_point), dose.show(goal.max_dose_mj ?? null);
    const held = goal && status.laser === "armed" ? (status.policy?.regions ?? []) : [];
    write(toggle, goal ? "Stop" : "Hold");
    toggle.hidden = lasting && !goal;
    write(add, drawer.active() ? "Drag on the image" : lasting ? "Light a region" : "Add a region");
    whole.disabled = !goal?.regions?.length;
    const busy = held.filter((each) => each.state !== "reached");
    const doing = held.length && !busy.length ? "reached" : (busy.find((each) => each.state !== "regulating")?.state ?? "regulating");
    write(state, !goal ? "free" : status.laser !== "armed" ? `arm to ${lasting ? "light" : "hold"}` : doing);
    const value = ({ measured, baseline }) => (measured === null || (goal.relative && !baseline) ? "–" : (measured / (baseline ?? 1)).toPrecision(2));
    const line = (each) => `${value(each)} ${unit} at ${each.power_mw.toPrecision(2)} mW, ${each.dose_mj.toFixed(1)} mJ so far`;
    regions.replaceChildren(...held.map((each) => element("div", {}, line(each))));
  }

  return { onPointer: drawer.onPointer, draw, update };
}
