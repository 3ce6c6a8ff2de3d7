// DOM helpers. Text from the service is always inserted as a text node, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function write(node, text) {
  if (node.textContent !== text) node.textContent = node.title = text;
}

export function swatch(colour, text) {
  const made = element("span", { className: "swatch" }, text);
  made.style.setProperty("--colour", colour);
  return made;
}

// A labelled input. It has a slider too if `range` is given. `show` does not overwrite an input that is being edited, unless forced.
export function field(label, { unit = "", range, type = "number", onchange, ...properties } = {}) {
  const input = element("input", { type, step: "any", ariaLabel: label, ...properties });
  const name = element("span", {}, label), suffix = element("small", {}, unit);
  const row = element("label", { className: "field" }, name, input);
  if (type === "number") row.append(suffix);
  const rename = (newLabel, newUnit) => (write(name, (input.ariaLabel = newLabel)), write(suffix, newUnit));
  const read = () => (type === "checkbox" ? input.checked : input.value === "" ? null : type === "number" ? +input.value : input.value);
  let slider, touched = -Infinity;
  const changed = () => {
    touched = performance.now();
    if (!input.validity.badInput) onchange?.(read());
  };
  if (range) {
    const step = 10 ** Math.floor(Math.log10((range[1] - range[0]) / 60));
    slider = element("input", { type: "range", min: range[0], max: range[1], step, ariaLabel: `${label} slider` });
    slider.oninput = () => ((input.value = slider.value), changed());
    row.append(slider);
  }
  input.onchange = () => (changed(), input.blur());
  const show = (value, forced = false) => {
    if (!forced && (document.activeElement === input || performance.now() - touched < 700)) return;
    if (type === "checkbox") input.checked = value;
    else input.value = typeof value === "number" ? +value.toPrecision(6) : (value ?? "");
    if (slider && value !== null) slider.value = value;
  };
  return { row, read, show, rename };
}

let toastTimer;
export function toast(text) {
  write(byId("toast"), text);
  byId("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 7000);
}

// Sizes a canvas to the screen's own pixels, and returns its context in CSS pixels.
export function sharp(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [columns, rows] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  context.font = `${0.8 * rem}px system-ui, sans-serif`;
  return { context, width, height, rem };
}

// The largest of 1, 2 and 5 times a power of ten that is no more than the value.
export function roundDown(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return +(decade * [5, 2, 1].find((factor) => factor * decade <= value * 1.000001)).toPrecision(1);
}
