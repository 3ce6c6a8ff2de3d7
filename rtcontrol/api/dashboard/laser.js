// The laser's state and its three buttons.

import { call } from "./connection.js";
import { byId, write } from "./dom.js";

const disarm = () => call("POST", "/laser/disarm", undefined, "Disarm did not reach the service. At the rig, run: rtcontrol disarm");
byId("disarm").onclick = disarm;
byId("arm").onclick = (event) => (event.target.blur(), call("POST", "/laser/arm"));
byId("reset").onclick = () => call("POST", "/laser/reset");
addEventListener("keydown", (event) => event.key === "Escape" && !event.repeat && disarm(), { capture: true });

// A null status says that the connection is lost.
export function showLaser(status) {
  const state = status?.laser ?? "unknown";
  const title = { unknown: "Laser state unknown", fault: "Laser fault", disarmed: "Laser off", armed: "Laser armed" }[state];
  document.body.dataset.laser = state;
  document.title = `${title} · rtcontrol`;
  write(byId("laser-state"), title);
  write(byId("laser-detail"), detail(status));
  write(byId("fault-cause"), status?.fault ? status.fault[0].toUpperCase() + status.fault.slice(1) : "");
  byId("fault").hidden = state !== "fault";
  byId("lost").hidden = state !== "unknown";
  byId("arm").disabled = state !== "disarmed";
}

function detail(status) {
  if (!status) return "No connection";
  if (status.laser === "fault") return "Reset, then arm";
  if (status.deflector === "none") return "This rig has no laser";
  if (status.laser === "disarmed") return "Disarmed";
  const { beam, alignment_left_s: aligning, lease_left_s: leased } = status;
  const light = beam?.spots ? `${beam.spots} spot${beam.spots > 1 ? "s" : ""}, ${beam.power_mw.toFixed(2)} mW` : `Dark: ${beam?.dark_because ?? "starting"}`;
  return light + (aligning !== null ? ` · aligning, ${Math.ceil(aligning)} s` : leased !== null ? " · held by a script" : "");
}
