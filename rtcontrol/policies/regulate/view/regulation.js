// The panel of the regulate policy: a set point, regions that are drawn on the image, and the sample's dose.

import { boxDrawer } from "./boxes.js";
import { call } from "./connection.js";
import { byId, element, field, write } from "./dom.js";
import { outline } from "./stage.js";

const REGION = "#3ecf8e", STOPPED = "#8f9bad", CONFIRM_MS = 4000;
const VALUES = {
  density: ["Density", "/µm²"],
  flow: ["Flow", ""],
  diffusion_um2_s: ["Diffusion", "µm²/s"],
  temperature_c: ["Temperature", "°C"],
  diameter_um: ["Diameter", "µm"],
  viscosity_mpa_s: ["Viscosity", "mPa s"],
};
export const describe = (value) => VALUES[value] ?? [value, ""];
export const valueOf = (regulation) => regulation.value ?? "density";
// The set point for a plot of that value, or null if another value is regulated.
export const setPointOf = (regulation, value) => (regulation && valueOf(regulation) === value && !regulation.relative ? regulation.set_point : null);

const duration = (s) => (s < 90 ? `${s.toFixed(0)} s` : s < 5400 ? `${(s / 60).toFixed(0)} min` : s < 36e4 ? `${(s / 3600).toFixed(1)} h` : "over 100 h");

// `initial` is the panel's first request. The panel then shows the running request, from any client, and keeps it after
// Stop. So a set point is never sent for another value than the one that is displayed.
export function regulationPanel(parent, title, initial, offersAll = false) {
  let request = initial, running = false, inference = {}, askedAt = -Infinity;
  const isReachMode = () => request.mode === "reach";
  const kind = (each) => `${valueOf(each)} ${Boolean(each.relative)}`;
  const put = (changes) => call("PUT", "/regulation", { ...request, ...changes });
  const change = (changes) => (running ? put(changes) : (request = { ...request, ...changes }));

  const choice = element("select", { ariaLabel: "Value", onchange: () => choose(choice.value) });
  const choiceRow = element("label", { className: "field" }, element("span", {}, "Value"), choice);
  const setPoint = field("Set point", { value: initial.set_point, onchange: (value) => change({ set_point: value ?? undefined }) });
  const dose = field("Dose limit", { unit: "mJ", placeholder: "300", onchange: (value) => change({ max_dose_mj: value ?? undefined }) });
  const toggle = element("button", { className: "primary", onclick: () => (running ? call("DELETE", "/regulation") : put()) });
  const add = element("button"), drawer = boxDrawer(add, (corners_um) => put({ regions: [...(request.regions ?? []), { corners_um }] }));
  const whole = element("button", { onclick: () => change({ regions: [] }) }, "Whole field");
  const newSampleButton = element("button", { title: "Forget the dose, the baselines and what has been reached", onclick: newSample });
  const state = element("span", { id: "regulation-state" }), regions = element("div", { className: "hint", id: "regulation-regions" });
  const rows = element("div", { className: "fields" }, choiceRow, setPoint.row, dose.row);
  const buttons = [[add, whole], [toggle, newSampleButton]].map((row) => element("div", { className: "row" }, ...row));
  parent.append(element("section", {}, element("h2", {}, title, state), rows, ...buttons, regions));

  // Confirm in the page, because a browser dialog would stop Esc from disarming.
  function newSample(event) {
    if (event.detail > 1) return; // a double click does not count as confirmation
    const confirmed = performance.now() - askedAt < CONFIRM_MS;
    askedAt = confirmed ? -Infinity : performance.now();
    if (confirmed) call("POST", "/sample");
  }

  function choose(value) {
    const { regions, max_dose_mj } = request;
    follow({ ...initial, regions, max_dose_mj, ...(value !== valueOf(initial) && { value, set_point: undefined }) });
  }

  function follow(next) {
    const differs = kind(next) !== kind(request);
    request = next;
    setPoint.show(request.set_point ?? null, differs);
    dose.show(request.max_dose_mj ?? null);
    setPoint.rename(request.relative ? "Of the baseline" : "Set point", unit());
  }

  function unit() {
    return request.relative ? "×" : valueOf(request) === "flow" ? (inference.unit ?? "") : describe(valueOf(request))[1];
  }

  function showChoice() {
    const offered = (inference.measures ?? []).filter((value) => (offersAll || value in VALUES) && !initial.relative);
    const values = [...new Set([valueOf(initial), ...offered, valueOf(request)])];
    if (values.join() !== [...choice.options].map(({ value }) => value).join()) {
      choice.replaceChildren(...values.map((value) => element("option", { value }, describe(value)[0])));
    }
    if (choice.value !== valueOf(request)) choice.value = valueOf(request);
    choice.disabled = running;
    choiceRow.hidden = values.length < 2;
  }

  function line({ measured, baseline, power_mw, dose_mj, time_left_s, state }) {
    const value = measured === null || (request.relative && !baseline) ? "–" : (measured / (baseline ?? 1)).toPrecision(3);
    const light = power_mw ? ` at ${power_mw.toPrecision(2)} mW` : `, ${state}`;
    const text = `${value} ${unit()}${light} · ${dose_mj.toFixed(1)} mJ so far${time_left_s ? `, ${duration(time_left_s)} left` : ""}`;
    return element("div", { className: state === "dose spent" ? "troubled" : "" }, text);
  }

  function draw(surface) {
    request.regions?.forEach((region) => outline(surface, region, running ? REGION : STOPPED, "transparent"));
    drawer.pending().forEach((region) => outline(surface, region, REGION, "transparent"));
  }

  function update(status, { regulation }) {
    inference = status.stages.inference;
    // In `reach` mode, a new region must not restart the regions that were stopped.
    follow(regulation ?? (running && isReachMode() ? { ...request, regions: [] } : request));
    running = Boolean(regulation);
    showChoice();
    write(toggle, running ? "Stop" : "Hold");
    toggle.hidden = isReachMode() && !running;
    write(add, drawer.active() ? "Drag on the image" : isReachMode() ? "Light a region" : "Add a region");
    whole.hidden = isReachMode();
    whole.disabled = !request.regions?.length;
    newSampleButton.textContent = performance.now() - askedAt < CONFIRM_MS ? "Forget the dose?" : "New sample";
    const held = running ? (status.policy?.regions ?? []) : [], busy = held.filter((each) => each.state !== "reached");
    const summary = held.length && !busy.length ? "reached" : (busy.find((each) => each.state !== "regulating")?.state ?? "regulating");
    write(state, !running ? "free" : status.laser !== "armed" ? `arm to ${isReachMode() ? "light" : "hold"}` : summary);
    const total = element("div", {}, `${(status.beam?.dose_mj ?? 0).toFixed(1)} mJ on this sample`);
    regions.replaceChildren(...(held.length ? held.map(line) : status.beam ? [total] : []));
  }

  return { onPointer: drawer.onPointer, draw, update };
}

// For an analysis without a view: a panel that offers every value, once the analysis has named them.
export default function () {
  let panel;
  function update({ status, goal }) {
    const value = status.stages.inference.measures?.[0];
    if (value && status.deflector !== "none") panel ??= regulationPanel(byId("view-panel"), "Regulation", { value }, true);
    panel?.update(status, goal);
  }
  const setPoint = (goal, name) => setPointOf(goal.regulation, name);
  return { update, setPoint, draw: (surface) => panel?.draw(surface), onPointer: (...pointer) => panel?.onPointer(...pointer) };
}
