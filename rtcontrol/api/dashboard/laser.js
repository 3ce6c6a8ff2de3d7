// The laser's state and its three buttons.

import { call } from "./connection.js";
import { byId, write } from "./dom.js";

const disarm = () => call("POST", "/laser/disarm", undefined, "Disarm did not reach the service. At the rig, run: rtcontrol disarm");
byId("disarm").onclick = disarm;
// The arm request carries the time of the last status, so that a later disarm wins even if the request is delayed.
let seenS;
byId("arm").onclick = (event) => (event.target.blur(), call("POST", "/laser/arm", { unless_disarmed_since_s: seenS }));
byId("reset").onclick = () => call("POST", "/laser/reset");

// The browser's menus and dialogs consume the keydown event, so that only keyup reaches the page.
let pressed = false;
function onKey({ key, type, repeat }) {
  if (key !== "Escape") return;
  if (type === "keydown" ? !(repeat && pressed) : !pressed) disarm();
  pressed = type === "keydown";
}
for (const type of ["keydown", "keyup"]) addEventListener(type, onKey, { capture: true });
addEventListener("blur", () => (pressed = false));

// A null status means that the connection is lost.
export function showLaser(status) {
  const state = status?.laser ?? "unknown";
  const title = { unknown: "Laser state unknown", fault: "Laser fault", disarmed: "Laser off", armed: "Laser armed" }[state];
  seenS = status?.time_s;
  document.body.dataset.laser = state;
  document.title = `${title} · rtcontrol`;
  write(byId("laser-state"), title);
  write(byId("laser-detail"), detail(status));
  write(byId("fault-cause"), sentence(status?.fault));
  write(byId("trouble-cause"), sentence(status?.trouble));
  byId("trouble").hidden = !status?.trouble;
  byId("fault").hidden = state !== "fault";
  byId("lost").hidden = state !== "unknown";
  byId("arm").disabled = state !== "disarmed";
}

const sentence = (text) => (text ? text[0].toUpperCase() + text.slice(1) : "");

function detail(status) {
  if (!status) return "No connection";
  if (status.laser === "fault") return "Reset, then arm";
  if (status.deflector === "none") return "This rig has no laser";
  if (status.laser === "disarmed") return "Disarmed";
  const { beam, alignment_left_s: aligning, lease_left_s: leased } = status;
  const light = beam?.spots ? `${beam.spots} spot${beam.spots > 1 ? "s" : ""}, ${beam.power_mw.toFixed(2)} mW` : `Dark: ${beam?.dark_because ?? "starting"}`;
  return light + (aligning !== null ? ` · aligning, ${Math.ceil(aligning)} s` : leased !== null ? " · held by a script" : "");
}
