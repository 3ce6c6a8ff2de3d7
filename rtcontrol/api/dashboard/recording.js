// Starting, marking and stopping a recording.

import { call } from "./connection.js";
import { byId, write } from "./dom.js";

let recording = { state: "idle" };

byId("recording").onsubmit = async (event) => {
  event.preventDefault();
  const form = new FormData(event.target), [name, every] = [form.get("name").trim(), form.get("every")];
  const body = { ...(name && { name }), ...(every && { every: +every }) };
  const answer = await (recording.state === "recording" ? call("DELETE", "/recording") : call("POST", "/recording", body));
  if (answer) event.target.elements.name.value = "";
};

byId("mark").onsubmit = async (event) => {
  event.preventDefault();
  if (await call("POST", "/marks", { text: event.target.text.value })) event.target.reset();
};

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
const roundedDuration = (seconds) => (seconds > 172800 ? `${Math.round(seconds / 86400)} days` : seconds > 7200 ? `${Math.round(seconds / 3600)} h` : seconds > 120 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds)} s`);

export function showRecording(status) {
  recording = status.recording;
  const { state, folder = "", seconds = 0, frames = 0, missing = 0, gigabytes = 0, seconds_left: left = null, trouble } = recording;
  const running = state === "recording";
  write(byId("fact-recording"), running ? `● ${clock(seconds)}` : { starting: "Starting", finishing: "Finishing", failed: "Failed" }[state] ?? "Off");
  byId("fact-recording").className = trouble ? "troubled" : running ? "live" : "";
  write(byId("recording-state"), folder.split(/[\\/]/).at(-1));
  byId("recording-state").title = folder;
  const size = gigabytes < 1 ? `${Math.round(1000 * gigabytes)} MB` : `${gigabytes.toFixed(1)} GB`;
  const parts = [frames && `${state === "finished" ? "Saved " : ""}${frames} frames, ${size}`, missing && `${missing} missing`, left !== null && `${roundedDuration(left)} left`, trouble];
  write(byId("recording-detail"), parts.filter(Boolean).join(" · ") || (state === "idle" ? "Frames, results and laser commands" : ""));
  byId("recording-detail").classList.toggle("troubled", Boolean(trouble));
  write(byId("record"), running ? "Stop" : "Record");
  byId("record").disabled = state === "starting" || state === "finishing";
  byId("recording").hidden = running;
  byId("mark").hidden = !running;
}
