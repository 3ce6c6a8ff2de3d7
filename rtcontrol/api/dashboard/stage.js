// The live image, with its scale bar, keep-out regions and laser spots.

import { byId, roundDown, sharp, write } from "./dom.js";

export const LASER = "#ff4d5e";
const canvas = byId("image"), holder = byId("stage");
let status, view, scene, bitmap, pointer, shownAt = performance.now(), pending = false;
let zoom = 1, offsetUm = [0, 0], dragPoint = null; // the view's offset in the field, and the point being dragged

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
const perUm = () => (zoom * canvas.clientWidth) / status.field_um[0];
const cornerUm = () => offsetUm.map((um) => um - status.pixel_size_um / 2);
const toScreen = (point) => point.map((um, axis) => (um - cornerUm()[axis]) * perUm());
const toSample = (event) => [event.offsetX, event.offsetY].map((px, axis) => px / perUm() + cornerUm()[axis]);
const unit = () => (status.replay && status.pixel_size_um === 1 ? "px" : "µm");

function draw() {
  pending = false;
  if (!status || !bitmap) return;
  const surface = { ...sharp(canvas), toScreen, perUm: perUm(), cornerUm: cornerUm() };
  const { context, width, height, rem } = surface;
  context.imageSmoothingEnabled = zoom * width < 3 * bitmap.width;
  context.drawImage(bitmap, ...offsetUm.map((um) => -um * perUm()), zoom * width, zoom * height);
  view?.draw?.(surface, scene);
  status.keep_out.forEach((region) => outline(surface, region, "#ffb224", "#ffb22424"));
  const maxPowerMw = status.limits.particle_power_mw[1];
  context.fillStyle = LASER;
  context.strokeStyle = "#300";
  context.lineWidth = 1;
  (view?.hidesSpots?.() ? [] : scene.spots_um).forEach((spot, n) => {
    context.beginPath();
    context.arc(...toScreen(spot), rem * (0.16 + 0.3 * Math.sqrt(scene.power_mw[n] / maxPowerMw)), 0, 7);
    context.fill();
    context.stroke();
  });
  drawScaleBar(surface);
  const place = pointer ? `${pointer[0].toFixed(2)}, ${pointer[1].toFixed(2)} ${unit()} · ` : "";
  write(byId("readout"), `${place}grey ${scene.levels.map((level) => +level.toPrecision(4)).join("–")} · frame ${scene.frame}`);
}

export function outline({ context, perUm }, { center_um: centre, radius_um: radius, corners_um: given }, strokeStyle, fillStyle) {
  const corners = given?.length === 2 ? [given[0], [given[1][0], given[0][1]], given[1], [given[0][0], given[1][1]]] : given;
  context.beginPath();
  if (corners) corners.forEach((corner) => context.lineTo(...toScreen(corner)));
  else context.arc(...toScreen(centre), radius * perUm, 0, 7);
  context.closePath();
  Object.assign(context, { fillStyle, strokeStyle, lineWidth: 1.5 });
  context.setLineDash([5, 4]);
  context.fill();
  context.stroke();
  context.setLineDash([]);
}

function drawScaleBar({ context, height, rem, perUm }) {
  const length = roundDown(status.field_um[0] / zoom / 5), [left, bottom] = [1.2 * rem, height - 1.2 * rem];
  context.fillStyle = "#000a";
  context.fillRect(left - 0.5 * rem, bottom - 1.8 * rem, length * perUm + rem, 2.3 * rem);
  Object.assign(context, { fillStyle: "white", textAlign: "center", font: `${0.95 * rem}px system-ui, sans-serif` });
  context.fillRect(left, bottom - 0.25 * rem, length * perUm, 0.25 * rem);
  context.fillText(length < 1 && unit() === "µm" ? `${1000 * length} nm` : `${length} ${unit()}`, left + (length * perUm) / 2, bottom - 0.65 * rem);
}

// Moves the view so that this place in the sample lies under the pointer.
function panTo(event, place) {
  const now = toSample(event);
  offsetUm = offsetUm.map((um, axis) => Math.min(Math.max(um + place[axis] - now[axis], 0), status.field_um[axis] * (1 - 1 / zoom)));
}

canvas.onwheel = (event) => {
  if (!view?.zooms) return;
  event.preventDefault();
  const place = toSample(event);
  zoom = Math.min(Math.max(zoom * Math.exp(-event.deltaY / 400), 1), status.field_um[0] / 0.5);
  panTo(event, place);
  redraw();
};

function handlePointer(event) {
  if (!status) return;
  const inside = (um, side) => Math.min(Math.max(um, 0), side - status.pixel_size_um);
  pointer = toSample(event).map((um, axis) => inside(um, status.field_um[axis]));
  if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
  const reachUm = parseFloat(getComputedStyle(canvas).fontSize) / perUm();
  const cursor = view?.onPointer?.(event, pointer, reachUm);
  if (cursor === undefined && view?.zooms && event.type === "pointerdown") dragPoint = toSample(event);
  else if (dragPoint && event.type === "pointermove") panTo(event, dragPoint);
  else dragPoint = null;
  canvas.style.cursor = cursor ?? (view?.zooms && zoom > 1 ? "move" : "");
  if (event.type === "pointerleave") pointer = null;
  redraw();
}
for (const kind of ["down", "move", "up", "cancel", "leave"]) canvas.addEventListener(`pointer${kind}`, handlePointer);
canvas.addEventListener("dblclick", handlePointer);
canvas.oncontextmenu = (event) => event.preventDefault();
