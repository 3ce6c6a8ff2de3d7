// Drawing a rectangle on the image. Only one drawing tool is active at a time.

let activeButton = null, box = null;
const cancel = () => (activeButton = box = null);
addEventListener("keydown", (event) => event.key === "Escape" && cancel(), { capture: true });
// A click on another control cancels the drawing.
addEventListener("pointerdown", ({ target }) => target.id !== "image" && target !== activeButton && cancel(), { capture: true });

// After a click on the button, the next drag on the image draws a rectangle, whose corners go to `done`.
export function boxDrawer(button, done) {
  button.onclick = () => ([activeButton, box] = [activeButton === button ? null : button, null]);
  function onPointer(event, point) {
    if (activeButton !== button) return undefined;
    if (event.type === "pointerdown") box = event.button === 0 ? [point, point] : null;
    else if (event.type === "pointercancel") cancel();
    else if (box && event.type === "pointermove") box[1] = point;
    else if (box && event.type === "pointerup") {
      if (box[0].every((um, axis) => um !== box[1][axis])) done(box);
      cancel();
    }
    return "crosshair";
  }
  return { onPointer, active: () => activeButton === button, pending: () => (activeButton === button && box ? [{ corners_um: box }] : []) };
}
