// Targets on the image: click to add one, drag to move it, and right-click or double-click to remove it.

import { newestOnly } from "/dashboard/connection.js";

export const TARGET = "#ffffff";
const HELD = "#3ecf8e", KEPT_FIELDS = ["class", "ids", "tolerance_um"];
const CATCH_UP_MS = 400; // for a change to show in the pictures

export function targetEditor() {
  let shown = [], edited = null, dragged = -1, added = -Infinity, release, progress = null, pattern = null;
  const targets = () => edited ?? shown;
  const put = newestOnly("PUT", "/pattern", (answer, last) => {
    if (last) release = setTimeout(() => dragged < 0 && (edited = null), answer ? CATCH_UP_MS : 0);
  });

  function edit(points) {
    clearTimeout(release);
    edited = points;
    const kept = Object.entries(pattern ?? {}).filter(([name]) => KEPT_FIELDS.includes(name));
    put({ ...Object.fromEntries(kept), targets_um: points.map((point) => point.map((um) => +um.toFixed(3))) });
  }

  function onPointer(event, point, reachUm) {
    const distances = targets().map(([x, y]) => Math.hypot(x - point[0], y - point[1]));
    const near = distances.findIndex((each) => each < reachUm && each === Math.min(...distances));
    const down = event.type === "pointerdown";
    if (near >= 0 && ((down && event.button === 2) || (event.type === "dblclick" && performance.now() - added > 600))) {
      edit(targets().toSpliced(near, 1));
    } else if (down && event.button === 0) {
      dragged = near < 0 ? targets().length : near;
      if (near < 0) (added = performance.now()), edit([...targets(), point]);
    } else if (event.type === "pointermove" && dragged >= 0 && dragged < targets().length) {
      edit(targets().with(dragged, point));
    } else if (dragged >= 0 && ["pointerup", "pointercancel"].includes(event.type)) {
      dragged = -1;
      if (edited) edit(edited);
    }
    return dragged >= 0 ? "grabbing" : near >= 0 ? "grab" : "";
  }

  function draw({ context, toScreen, rem }, scene) {
    shown = scene.targets_um;
    const arm = rem * (targets().length > 60 ? 0.3 : 0.6);
    targets().forEach((target, n) => {
      const [x, y] = toScreen(target), error = edited ? null : progress?.targets[n]?.error_um;
      context.beginPath();
      for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
        context.moveTo(x + 0.3 * arm * dx, y + 0.3 * arm * dy);
        context.lineTo(x + arm * dx, y + arm * dy);
      }
      Object.assign(context, { strokeStyle: "#000b", lineWidth: rem / 3.5 }).stroke();
      const held = typeof error === "number" && error < (pattern?.tolerance_um ?? 0.3);
      Object.assign(context, { strokeStyle: held ? HELD : TARGET, lineWidth: rem / 7 }).stroke();
    });
  }

  function update(status, goal) {
    [progress, pattern] = [status.laser === "armed" ? status.pattern : null, goal.pattern];
  }

  return { onPointer, draw, update };
}
