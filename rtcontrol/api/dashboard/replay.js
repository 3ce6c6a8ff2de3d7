// Pausing and seeking a replay.

import { call, newestOnly } from "./connection.js";
import { byId, write } from "./dom.js";

const seek = newestOnly("PATCH", "/replay");
let paused = false, lastSeekAt = -Infinity;

byId("play").onclick = () => call("PATCH", "/replay", { paused: !paused });
byId("seek").oninput = ({ target }) => {
  lastSeekAt = performance.now();
  // Pause as well: the service stops at the end of a replay, and dragging too far must not cause that.
  seek({ frame: +target.value, paused: true });
};

export function showReplay({ replay }) {
  byId("replay").hidden = !replay;
  if (!replay) return;
  paused = replay.paused;
  write(byId("play"), paused ? "Play" : "Pause");
  write(byId("place"), `${replay.frame} / ${replay.frames === null ? "?" : replay.frames - 1}`);
  Object.assign(byId("seek"), { max: (replay.frames ?? 1) - 1, disabled: replay.frames === null });
  if (performance.now() - lastSeekAt > 700) byId("seek").value = replay.frame;
}
