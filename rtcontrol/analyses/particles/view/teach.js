// The panel for teaching a detector: click up to five particles, see what it finds, and save it.

import { send } from "/dashboard/connection.js";
import { element, field, toast, write } from "/dashboard/dom.js";

const MAX_MARKS = 5, MARK = "#ff6b6b", FOUND = "#ffffff", PREVIEW_MS = 5000, TIMEOUT_MS = 120000;
const HINT = "Click one to five particles of one kind. Pause a replay first if they move fast.";

export function teachPanel(status, holder) {
  const pixelUm = status.pixel_size_um, name = field("Class", { type: "text", value: "particle", maxLength: 32 });
  const hint = element("p", { className: "whole hint" }, HINT);
  const [teach, save, clear] = ["Teach", "Save…", "Unmark"].map((text) => element("button", {}, text));
  const fields = element("div", { className: "fields" }, hint, name.row, element("div", { className: "whole row" }, teach, save, clear));
  const panel = element("details", { id: "teach" }, element("summary", {}, "Teach a detector"), fields);
  holder.append(element("section", {}, panel));
  let marks, taught, taughtAt;

  function reset(points = []) {
    [marks, taught] = [points, null];
    [teach.disabled, clear.disabled, save.disabled] = [!marks.length, !marks.length, true];
    write(hint, HINT);
  }

  teach.onclick = async () => {
    teach.disabled = true;
    write(hint, "Teaching…");
    const body = { marks: marks.map((mark) => mark.map((um) => um / pixelUm)), name: name.read() ?? "particle" };
    const answer = await send("POST", "/teach", body, TIMEOUT_MS).catch(() => null), content = await answer?.json();
    reset(marks);
    if (!answer?.ok) return toast(content?.detail ?? "The service did not answer.");
    [taught, taughtAt, save.disabled] = [content, performance.now(), false];
    write(hint, `It found ${taught.found.length} particles. Save it, and name the file as the model in your rig file.`);
  };
  save.onclick = () => {
    const href = URL.createObjectURL(new Blob([JSON.stringify(taught.detector)], { type: "application/json" }));
    element("a", { href, download: `${taught.detector.name}.json` }).click();
    URL.revokeObjectURL(href);
  };
  clear.onclick = () => reset();
  reset();

  function onPointer(event, point) {
    if (event.type === "pointerdown" && event.button === 0) reset([...marks, point].slice(-MAX_MARKS));
    return "crosshair";
  }

  function draw({ context, toScreen, perUm, rem }) {
    const circle = (point, radius, colour) => {
      context.beginPath();
      context.arc(...toScreen(point), radius, 0, 7);
      Object.assign(context, { strokeStyle: colour, lineWidth: rem / 7 }).stroke();
    };
    // The particles move on, so the circles of the teaching frame show only briefly.
    const found = taught && performance.now() - taughtAt < PREVIEW_MS ? taught.found : [];
    found.forEach(([x, y, radius]) => circle([x * pixelUm, y * pixelUm], radius * pixelUm * perUm, FOUND));
    marks.forEach((mark) => circle(mark, rem / 4, MARK));
  }

  return { onPointer, draw, isOpen: () => panel.open };
}
