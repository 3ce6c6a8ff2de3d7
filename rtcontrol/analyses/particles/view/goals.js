// The panel for choosing what the swimmers do: hold points, form a shape, or follow a rule.

import { call, newestOnly } from "/dashboard/connection.js";
import { element, field, write } from "/dashboard/dom.js";

const UNITS = { _um_s: "µm/s", _um: "µm", _deg: "°", _rad: "rad", _s: "s" };
const button = (text, onclick, className = "") => element("button", { onclick, className }, text);
const whole = (tag, className, ...children) => element(tag, { className: `whole ${className}` }, ...children);
const options = (names) => names.map((name) => element("option", { value: name }, name.replaceAll("_", " ")));

export async function goalPanel(status, holder) {
  const rules = (await call("GET", "/rules")) ?? {};
  const pages = { Points: pointsPage(), Shape: shapePage(status), ...(Object.keys(rules).length && { Rule: rulePage(rules) }) };
  const tabs = Object.keys(pages).map((name) => Object.assign(button(name, () => choose(name)), { role: "tab" }));
  const state = element("span", { id: "goal-state" }), advice = element("p", { className: "hint troubled" });
  const bar = element("div", { className: "tabs", role: "tablist" }, ...tabs);
  holder.append(element("section", {}, element("h2", {}, "Goal", state), bar, ...Object.values(pages).map(({ page }) => page), advice));
  let chosen;

  function choose(name) {
    chosen = name;
    Object.entries(pages).forEach(([each, { page }], n) => {
      page.hidden = each !== name;
      tabs[n].ariaSelected = each === name;
    });
  }

  return (status, goal) => {
    if (!chosen) choose(goal.rule && pages.Rule ? "Rule" : goal.pattern?.shape ? "Shape" : "Points");
    Object.values(pages).forEach(({ update }) => update?.(goal));
    const targets = status.pattern?.targets ?? [], empty = targets.filter(({ particle }) => particle === null).length;
    const armed = status.laser === "armed", progress = !armed ? "" : status.pattern?.settled ? ", settled" : ", forming";
    write(state, status.rule ?? (status.pattern ? `${targets.length} target${targets.length === 1 ? "" : "s"}${progress}` : goal.pattern?.spots_um ? "fixed spots" : "none"));
    const failing = armed && !status.beam?.spots && (status.rule || status.pattern) && status.policy?.last_failure;
    const short = status.policy?.short_of_power && "The rule asks for more speed than the power allows.";
    const text = !armed ? (status.rule || status.pattern) && "Arm the laser to move the particles." : failing || short || (empty && `${empty} without a swimmer.`);
    write(advice, text || "");
    advice.hidden = !text;
  };
}

const clear = () => button("Clear", () => call("DELETE", "/pattern"));

function pointsPage() {
  const file = element("input", { type: "file", accept: ".csv,.json,.txt,.tsv", hidden: true });
  file.onchange = () => call("PUT", "/pattern/file", file.files[0]).then(() => (file.value = ""));
  const hint = whole("p", "hint", "Click the image to add a target. Drag to move it, and right-click to remove it.");
  return { page: element("div", { className: "fields" }, hint, whole("div", "row", button("Load a file…", () => file.click()), clear()), file) };
}

function shapePage(status) {
  const put = newestOnly("PUT", "/pattern"), tune = () => running && apply();
  const shape = element("select", { ariaLabel: "Shape", className: "whole" }, ...options(["grid", "hexagon", "circle", "line", "text"]));
  const fields = {
    count: field("Count", { value: 9, onchange: tune }),
    text: field("Text", { type: "text", value: "T", onchange: tune }),
    spacing_um: field("Spacing", { unit: "µm", value: +(Math.min(...status.field_um) / 6).toPrecision(2), onchange: tune }),
    angle_deg: field("Angle", { unit: "°", value: 0, onchange: tune }),
    rotation_deg_s: field("Rotation", { unit: "°/s", value: 0, onchange: tune }),
  };
  let running = null, last;

  function arrange() {
    fields.count.row.hidden = shape.value === "text";
    fields.text.row.hidden = shape.value !== "text";
  }
  function apply() {
    const given = Object.entries(fields).filter(([, { row, read }]) => !row.hidden && read() !== null);
    const kept = Object.entries(running ?? {}).filter(([name]) => ["class", "ids", "center_um", "tolerance_um"].includes(name));
    put({ ...Object.fromEntries(kept), shape: shape.value, ...Object.fromEntries(given.map(([name, { read }]) => [name, read()])) });
  }
  function update({ pattern }) {
    running = pattern?.shape ? pattern : null;
    if (running && last !== (last = JSON.stringify(pattern))) {
      shape.value = pattern.shape;
      const spacing = pattern.radius_um && +(2 * pattern.radius_um * Math.sin(Math.PI / pattern.count)).toPrecision(3);
      const values = { angle_deg: 0, rotation_deg_s: 0, count: pattern.text ? undefined : 6, spacing_um: spacing, ...pattern };
      Object.entries(fields).forEach(([name, { show }]) => values[name] !== undefined && show(values[name]));
      arrange();
    }
  }
  shape.onchange = () => (arrange(), tune());
  arrange();
  const rows = Object.values(fields).map(({ row }) => row);
  return { page: element("div", { className: "fields" }, shape, ...rows, whole("div", "row", button("Form", apply, "primary"), clear())), update };
}

function rulePage(rules) {
  const put = newestOnly("PUT", "/rule");
  const name = element("select", { ariaLabel: "Rule", className: "whole" }, ...options(Object.keys(rules)));
  const summary = whole("p", "hint"), rows = whole("div", "fields");
  let fields, running = null, last;

  function apply() {
    const given = fields.map(([key, { read }]) => [key, read()]).filter(([, value]) => value !== null);
    const same = running?.name === name.value ? running : {};
    put({ ...same, name: name.value, parameters: { ...same.parameters, ...Object.fromEntries(given) } });
  }
  function arrange() {
    const { summary: text, parameters } = rules[name.value];
    write(summary, text.split("\n")[0]);
    const plain = Object.entries(parameters).filter(([, schema]) => schema.type !== "array");
    fields = plain.map(([key, schema]) => [key, parameterField(key, schema, () => running?.name === name.value && apply())]);
    rows.replaceChildren(...fields.map(([, { row }]) => row));
  }
  function update({ rule }) {
    running = rule;
    if (rule && last !== (last = JSON.stringify(rule))) {
      if (name.value !== rule.name) (name.value = rule.name), arrange();
      fields.forEach(([key, { show }]) => show(rule.parameters?.[key] ?? rules[rule.name].parameters[key].default ?? null));
    }
  }
  name.onchange = arrange;
  arrange();
  const buttons = whole("div", "row", button("Run", apply, "primary"), button("Stop", () => call("DELETE", "/rule")));
  return { page: element("div", { className: "fields" }, name, summary, rows, buttons), update };
}

function parameterField(key, schema, onchange) {
  const suffix = Object.keys(UNITS).find((each) => key.endsWith(each)) ?? "";
  const words = key.slice(0, key.length - suffix.length).replaceAll("_", " ");
  const [low, high] = [schema.minimum, schema.maximum];
  const made = field(words.charAt(0).toUpperCase() + words.slice(1), {
    unit: UNITS[suffix],
    type: { boolean: "checkbox", string: "text" }[schema.type] ?? "number",
    range: schema.type === "number" && high > low && high - low <= 360 && [low, high],
    onchange,
  });
  made.show(schema.default ?? null);
  return made;
}
