// The analyzer's picture of the part of the field that is in view, fetched at most every `everyMs`.

import { send } from "./connection.js";
import { redraw } from "./stage.js";

const LONGEST_SIDE_PX = 1200;

export function reconstruction(everyMs = 1000) {
  let wanted, held, busy = false, askedAt = -Infinity;

  function draw({ context, width, height, toScreen, perUm, cornerUm }) {
    const sharpness = Math.min(devicePixelRatio, LONGEST_SIDE_PX / Math.max(width, height));
    const [width_px, height_px] = [width, height].map((side) => Math.round(side * sharpness));
    wanted = { x_um: cornerUm[0], y_um: cornerUm[1], width_um: width / perUm, width_px, height_px };
    context.fillStyle = "black";
    context.fillRect(0, 0, width, height);
    if (!held) return;
    const scale = (held.window.width_um * perUm) / held.bitmap.width;
    context.imageSmoothingEnabled = true;
    context.drawImage(held.bitmap, ...toScreen([held.window.x_um, held.window.y_um]), scale * held.bitmap.width, scale * held.bitmap.height);
  }

  async function refresh() {
    const moved = JSON.stringify(wanted) !== JSON.stringify(held?.window);
    if (!wanted || busy || document.hidden || (!moved && performance.now() - askedAt < everyMs)) return;
    const window = wanted;
    [busy, askedAt] = [true, performance.now()];
    const answer = await send("GET", `/picture?${new URLSearchParams(window)}`).catch(() => null);
    const bitmap = answer?.ok && (await answer.blob().then(createImageBitmap).catch(() => null));
    busy = false;
    if (!bitmap) return;
    held?.bitmap.close();
    held = { window, bitmap };
    redraw();
  }

  return { draw, refresh };
}
