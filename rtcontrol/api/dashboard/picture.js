// The analyzer's picture of the part of the field that is in view, fetched at most every `everyMs`.

import { send } from "./connection.js";
import { redraw } from "./stage.js";

const LONGEST_SIDE_PX = 1200;

export function reconstruction(everyMs = 1000) {
  let wanted, current, busy = false, askedAt = -Infinity;

  function draw({ context, width, height, toScreen, perUm, cornerUm }) {
    const pixelRatio = Math.min(devicePixelRatio, LONGEST_SIDE_PX / Math.max(width, height));
    const [width_px, height_px] = [width, height].map((side) => Math.round(side * pixelRatio));
    wanted = { x_um: cornerUm[0], y_um: cornerUm[1], width_um: width / perUm, width_px, height_px };
    context.fillStyle = "black";
    context.fillRect(0, 0, width, height);
    if (!current) return;
    const scale = (current.window.width_um * perUm) / current.bitmap.width;
    context.imageSmoothingEnabled = true;
    context.drawImage(current.bitmap, ...toScreen([current.window.x_um, current.window.y_um]), scale * current.bitmap.width, scale * current.bitmap.height);
  }

  async function refresh() {
    const moved = JSON.stringify(wanted) !== JSON.stringify(current?.window);
    if (!wanted || busy || document.hidden || (!moved && performance.now() - askedAt < everyMs)) return;
    const window = wanted;
    [busy, askedAt] = [true, performance.now()];
    const answer = await send("GET", `/picture?${new URLSearchParams(window)}`).catch(() => null);
    const bitmap = answer?.ok && (await answer.blob().then(createImageBitmap).catch(() => null));
    busy = false;
    if (!bitmap) return;
    current?.bitmap.close();
    current = { window, bitmap };
    redraw();
  }

  return { draw, refresh };
}
