// Connects the stream to the parts of the page.
//
// Each analysis names its view, a folder with an index.js. Its default export takes the first status and returns any of:
//   settings                          further rows for the settings panel
//   update(overview)                  five times a second
//   onScene(scene), draw(surface, scene)   for each picture
//   onPointer(event, pointUm, reachUm)     returns a cursor if it takes the event
//   zooms, hidesSpots()               whether the wheel zooms and a drag moves the image; whether the laser is not drawn

import { call, watch } from "./connection.js";
import defaultView from "./default_view.js";
import { byId, write } from "./dom.js";
import { showLaser } from "./laser.js";
import { loopPlots } from "./loop.js";
import { showRecording } from "./recording.js";
import { showReplay } from "./replay.js";
import { fieldsOf, goalForm, settingsPanel } from "./settings.js";
import { showPicture, showStage } from "./stage.js";

let parts, service;

async function build(status) {
  const name = status.stages.inference.view, forms = (await call("GET", "/forms")) ?? {};
  const load = async (path) => (await import(path).catch(() => null))?.default(status);
  const own = /^\w+$/.test(name ?? "") && (await load(`./views/${name}/index.js`));
  const view = own || defaultView((forms.policy_view && (await load(`./${forms.policy_view}`))) || {});
  if (forms.goal) goalForm(forms.goal);
  parts = { view, showLoop: loopPlots(), showSettings: settingsPanel(status, { ...fieldsOf(forms.settings), ...view.settings }) };
}

function onOverview(overview) {
  const { status } = overview, { camera, inference } = status.stages;
  showLaser(status);
  if (service === undefined && inference.ready) {
    service = status.processes.supervisor;
    build(status);
  } else if (service !== undefined && service !== status.processes.supervisor) {
    location.reload(); // the service has restarted, perhaps with another rig
  }
  const [width, height] = status.field_um.map((side) => Math.round(side / status.pixel_size_um));
  write(byId("fact-camera"), camera.name ? `${camera.name} · ${width} × ${height}` : "Reconnecting");
  write(byId("fact-model"), inference.ready ? `${inference.model ?? inference.type}` : "Restarting");
  write(byId("fact-provider"), `${status.provider?.replace("ExecutionProvider", "") ?? "–"}${inference.cuda_graph ? " graph" : ""}`);
  byId("fact-provider").title = status.provider_reason ?? "";
  byId("fact-provider").classList.toggle("troubled", Boolean(inference.provider_needs_attention));
  showRecording(status);
  showReplay(status);
  showStage(status, parts?.view);
  parts?.view.update?.(overview);
  parts?.showLoop(status);
  parts?.showSettings(overview.settings);
}

watch({ onOverview, onPicture: showPicture, onLost: () => showLaser(null) });
