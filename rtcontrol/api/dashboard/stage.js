// The live image, with its scale bar and whatever every analysis shows: keep-out regions and laser spots.

import { byId, roundDown, sharp, write } from "./dom.js";

export const LASER = "#ff4d5e";
const canvas = byId("image"), holder = byId("stage");
let status, view, scene, bitmap, pointer, shownAt = performance.now(), pending = false;

export function showStage(newStatus, newView) {
  [status, view] = [newStatus, newView];
  const frameMs = 1000 / (status.fps || 1);
  const late = performance.now() - shownAt > 1500 + frameMs || !status.fps;
  const notice = status.replay?.paused ? "Paused" : late && !document.hidden ? "No new frames" : "";
  write(byId("notice"), notice);
  byId("notice").hidden = !notice;
  fit();
}

export function showPicture(newScene, newBitmap) {
  if (newScene.frame !== scene?.frame) shownAt = performance.now();
  bitmap?.close();
  [scene, bitmap] = [newScene, newBitmap];
  view?.onScene?.(scene);
  redraw();
}

export function redraw() {
  if (!pending) requestAnimationFrame(draw);
  pending = true;
}

function fit() {
  if (!status) return;
  const [width, height] = status.field_um;
  const scale = Math.min((holder.clientWidth - 4) / width, (holder.clientHeight - 4) / height);
  Object.assign(canvas.style, { width: `${Math.floor(scale * width)}px`, height: `${Math.floor(scale * height)}px` });
}
new ResizeObserver(() => (fit(), redraw())).observe(holder);

// The sample's origin is the centre of the first pixel, not its corner.
const perUm = () => canvas.clientWidth / status.field_um[0];
const toScreen = (point) => point.map((um) => (um + status.pixel_size_um / 2) * perUm());
const unit = () => (status.replay && status.pixel_size_um === 1 ? "px" : "µm");

function draw() {
  pending = false;
  if (!status || !bitmap) return;
  const surface = { ...sharp(canvas), toScreen, perUm: perUm() };
  const { context, width, height, rem } = surface;
  context.imageSmoothingEnabled = width < 3 * bitmap.width;
  context.drawImage(bitmap, 0, 0, width, height);
  status.keep_out.forEach((region) => drawKeepOut(surface, region));
  view?.draw?.(surface, scene);
  const strongest = status.limits.particle_power_mw[1];
  context.fillStyle = LASER;
  context.strokeStyle = "#300";
  context.lineWidth = 1;
  scene.spots_um.forEach((spot, n) => {
    context.beginPath();
    context.arc(...toScreen(spot), rem * (0.16 + 0.3 * Math.sqrt(scene.power_mw[n] / strongest)), 0, 7);
    context.fill();
    context.stroke();
  });
  drawScaleBar(surface);
  const place = pointer ? `${pointer[0].toFixed(2)}, ${pointer[1].toFixed(2)} ${unit()} · ` : "";
  write(byId("readout"), `${place}grey ${scene.levels.map((level) => +level.toPrecision(4)).join("–")} · frame ${scene.frame}`);
}

function drawKeepOut({ context, perUm }, { center_um: centre, radius_um: radius, corners_um: given }) {
  const corners = given?.length === 2 ? [given[0], [given[1][0], given[0][1]], given[1], [given[0][0], given[1][1]]] : given;
  context.beginPath();
  if (corners) corners.forEach((corner) => context.lineTo(...toScreen(corner)));
  else context.arc(...toScreen(centre), radius * perUm, 0, 7);
  context.closePath();
  Object.assign(context, { fillStyle: "#ffb22424", strokeStyle: "#ffb224", lineWidth: 1 });
  context.setLineDash([5, 4]);
  context.fill();
  context.stroke();
  context.setLineDash([]);
}

function drawScaleBar({ context, height, rem, perUm }) {
  const length = roundDown(status.field_um[0] / 5), [left, bottom] = [1.2 * rem, height - 1.2 * rem];
  context.fillStyle = "#000a";
  context.fillRect(left - 0.5 * rem, bottom - 1.8 * rem, length * perUm + rem, 2.3 * rem);
  Object.assign(context, { fillStyle: "white", textAlign: "center", font: `${0.95 * rem}px system-ui, sans-serif` });
  context.fillRect(left, bottom - 0.25 * rem, length * perUm, 0.25 * rem);
  context.fillText(`${length} ${unit()}`, left + (length * perUm) / 2, bottom - 0.65 * rem);
}

function relay(event) {
  if (!status) return;
  const inside = (um, side) => Math.min(Math.max(um, 0), side - status.pixel_size_um);
  pointer = [event.offsetX, event.offsetY].map((px, axis) => inside(px / perUm() - status.pixel_size_um / 2, status.field_um[axis]));
  if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
  const reachUm = parseFloat(getComputedStyle(canvas).fontSize) / perUm();
  canvas.style.cursor = view?.onPointer?.(event, pointer, reachUm) ?? "";
  if (event.type === "pointerleave") pointer = null;
  redraw();
}
for (const kind of ["down", "move", "up", "cancel", "leave"]) canvas.addEventListener(`pointer${kind}`, relay);
canvas.addEventListener("dblclick", relay);
canvas.oncontextmenu = (event) => event.preventDefault();
