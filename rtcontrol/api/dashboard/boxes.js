// Drawing a rectangle on the image. Only one tool waits for a drag at a time, so that none can be left on unseen.

let chosen = null, box = null;
const putDown = () => (chosen = box = null);
addEventListener("keydown", (event) => event.key === "Escape" && putDown(), { capture: true });
// Whoever turns to another control no longer means to draw.
addEventListener("pointerdown", ({ target }) => target.id !== "image" && target !== chosen && putDown(), { capture: true });

// After a click on the button, the next drag on the image draws a rectangle, whose corners go to `done`.
export function boxDrawer(button, done) {
  button.onclick = () => ([chosen, box] = [chosen === button ? null : button, null]);
  function onPointer(event, point) {
    if (chosen !== button) return undefined;
    if (event.type === "pointerdown") box = event.button === 0 ? [point, point] : null;
    else if (event.type === "pointercancel") putDown();
    else if (box && event.type === "pointermove") box[1] = point;
    else if (box && event.type === "pointerup") {
      if (box[0].every((um, axis) => um !== box[1][axis])) done(box);
      putDown();
    }
    return "crosshair";
  }
  return { onPointer, active: () => chosen === button, pending: () => (chosen === button && box ? [{ corners_um: box }] : []) };
}
