// The settings that may change while the rig runs.

import { newestOnly } from "./connection.js";
import { byId, field } from "./dom.js";

const COMMON = {
  power_mw: { label: "Total power", unit: "mW", laser: true, slider: true },
  particle_power_mw: { label: "Power per spot", unit: "mW", laser: true, slider: true },
  dwell_us: { label: "Dwell", unit: "µs", laser: true },
  exposure_ms: { label: "Exposure", unit: "ms", camera: true },
  gain: { label: "Gain", camera: true },
};

// `own` are the further settings of the analysis.
export function settingsPanel(status, own = {}) {
  const offered = Object.entries({ ...COMMON, ...own }).filter(
    ([name, { laser, camera }]) => !(laser && status.deflector === "none") && !(camera && !(name in status.limits)),
  );
  const fields = offered.map(([name, { label, unit, slider, placeholder = "" }]) => {
    const send = newestOnly("PATCH", "/settings");
    return [name, field(label, { unit, placeholder, range: slider && status.limits[name], onchange: (value) => send({ [name]: value }) })];
  });
  byId("settings").append(...fields.map(([, { row }]) => row));
  byId("settings").parentElement.hidden = !fields.length;
  return (settings) => fields.forEach(([name, { show }]) => show(settings[name]));
}
