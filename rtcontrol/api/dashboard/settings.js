// The settings that may change while the rig runs.

import { call, newestOnly } from "./connection.js";
import { byId, element, field } from "./dom.js";

const COMMON = {
  power_mw: { label: "Total power", unit: "mW", laser: true, slider: true },
  particle_power_mw: { label: "Power per spot", unit: "mW", laser: true, slider: true },
  dwell_us: { label: "Dwell", unit: "µs", laser: true },
  exposure_ms: { label: "Exposure", unit: "ms", camera: true },
  gain: { label: "Gain", camera: true },
};

const INPUTS = { number: "number", integer: "number", boolean: "checkbox", string: "text" };

// The inputs for the properties of a JSON schema. Lists and objects get none.
export function fieldsOf(properties = {}) {
  const all = Object.entries(properties).map(([name, each]) => [name, { label: each.title ?? name, type: INPUTS[(each.anyOf?.[0] ?? each).type], initial: each.default }]);
  return Object.fromEntries(all.filter(([, { type }]) => type));
}

export function goalForm(properties) {
  const fields = Object.entries(fieldsOf(properties)).map(([name, { label, type, initial }]) => ({ name, initial, ...field(label, { type }) }));
  fields.forEach(({ show, initial }) => show(initial ?? null));
  const body = () => Object.fromEntries(fields.map(({ name, read }) => [name, read() ?? undefined]));
  const buttons = [element("button", { onclick: () => call("PUT", "/goal", body()) }, "Set the goal"), element("button", { onclick: () => call("DELETE", "/goal") }, "Clear")];
  const rows = element("div", { className: "fields" }, ...fields.map(({ row }) => row));
  byId("view-panel").append(element("section", {}, element("h2", {}, "Goal"), rows, element("div", { className: "row" }, ...buttons)));
}

// `own` holds the extra settings of the analysis.
export function settingsPanel(status, own = {}) {
  const offered = Object.entries({ ...COMMON, ...own }).filter(
    ([name, { laser, camera }]) => !(laser && status.deflector === "none") && !(camera && !(name in status.limits)),
  );
  const fields = offered.map(([name, { label, unit, slider, type, placeholder = "" }]) => {
    const send = newestOnly("PATCH", "/settings");
    return [name, field(label, { unit, type, placeholder, range: slider && status.limits[name], onchange: (value) => send({ [name]: value }) })];
  });
  byId("settings").append(...fields.map(([, { row }]) => row));
  byId("settings").parentElement.hidden = !fields.length;
  return (settings) => fields.forEach(([name, { show }]) => show(settings[name]));
}
