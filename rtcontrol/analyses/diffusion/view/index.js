// The view of the diffusion analysis: the running estimate, the derived value, the flow, and the set point.

import { byId, element, swatch, write } from "/dashboard/dom.js";
import { plot } from "/dashboard/plots.js";
import { describe, regulationPanel, setPointOf } from "/dashboard/regulation.js";

const MEASURED = "#f0e442", FLOW = "#56b4e9", SET = "#8f9bad", UNIT = "µm²/s", VALUE = "diffusion_um2_s";

function withError(value, stderr) {
  if (value === null) return "–";
  const places = Math.min(20, Math.max(0, 1 - Math.floor(Math.log10(stderr))));
  return `${value.toFixed(places)} ± ${stderr.toFixed(places)}`;
}

export default function (first) {
  const estimate = element("span", { id: "diffusion-estimate" }), note = element("p", { className: "hint", id: "diffusion-note" });
  byId("view-panel").append(element("section", {}, element("h2", {}, "Diffusion", estimate), note));
  const request = { value: VALUE, set_point: 1.6, response_s: 0.9 };
  const regulation = first.policy?.regions && first.deflector !== "none" ? regulationPanel(byId("view-panel"), "Heating", request) : null;
  const diffusion = plot("Diffusion", { measured: MEASURED, "set point": SET }, { unit: UNIT });
  let derivedPlot, cells = [], fastest = 0;

  function drawFlow({ context, toScreen, perUm }, { position_um: places, velocity_um_s: velocities }) {
    fastest = Math.max(0, ...velocities.map((each) => Math.hypot(...each)));
    // An arrow shows the motion in one second, scaled down if arrows would overlap.
    const scale = perUm * Math.min(1, Math.min(...first.field_um) / 10 / fastest);
    Object.assign(context, { strokeStyle: FLOW, lineWidth: 1.5 }).beginPath();
    places.forEach((place, n) => {
      const [x, y] = toScreen(place), [dx, dy] = velocities[n].map((each) => (scale * each) / 2);
      const angle = Math.atan2(dy, dx), head = Math.min(6, Math.hypot(dx, dy));
      context.moveTo(x - dx, y - dy);
      for (const turn of [-0.5, 0.5]) {
        context.lineTo(x + dx, y + dy);
        context.lineTo(x + dx - head * Math.cos(angle + turn), y + dy - head * Math.sin(angle + turn));
      }
    });
    context.stroke();
  }

  function drawMap({ context, toScreen }) {
    Object.assign(context, { fillStyle: MEASURED, textAlign: "center", textBaseline: "middle" });
    const middle = (n, axis) => ((n + 0.5) * first.field_um[axis]) / cells.length;
    cells.forEach((row, r) => row.forEach((value, c) => context.fillText(value?.toPrecision(3) ?? "–", ...toScreen([middle(c, 0), middle(r, 1)]))));
  }

  return {
    hidesSpots: () => true, // hundreds of them, which would hide the beads
    onPointer: regulation?.onPointer,
    draw(surface, scene) {
      drawFlow(surface, scene.tables.flow);
      if (cells.length > 1) drawMap(surface);
      regulation?.draw(surface);
    },
    update({ status, goal }) {
      const { [VALUE]: value = null, stderr_um2_s: stderr, derived, reason, map_um2_s = [] } = status.stages.inference;
      const setPoint = (name) => setPointOf(goal.regulation, name);
      const [title, unit] = describe(derived?.name);
      cells = map_um2_s;
      write(estimate, value === null ? "–" : `${withError(value, stderr)} ${UNIT}`);
      write(note, reason ?? (derived ? `${title}: ${withError(derived.value, derived.stderr)} ${unit}` : "± is the standard error."));
      diffusion([value, setPoint(VALUE)], value?.toPrecision(3) ?? "–");
      if (derived) {
        derivedPlot ??= plot(title, { measured: FLOW, "set point": SET }, { unit });
        const held = setPoint(derived.name);
        derivedPlot([derived.value, held], derived.value?.toPrecision(3) ?? "–", ["measured", held === null ? null : "set point"]);
      }
      byId("legend").replaceChildren(...(value === null ? [] : [swatch(FLOW, `flow, up to ${fastest.toPrecision(2)} µm/s`)]));
      regulation?.update(status, goal);
    },
  };
}
