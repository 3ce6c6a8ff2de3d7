// The view of an analysis that has none: a plot for each value and image, and a circle for each row with a position.

import { send } from "./connection.js";
import { byId } from "./dom.js";
import { plot } from "./plots.js";
import { regulationPanel, setPointOf } from "./regulation.js";

const MEASURED = "#f0e442";

export default function (first) {
  const plots = {}, values = {}, regulates = first.policy?.regions && first.deflector !== "none";
  let regulation;
  return {
    onScene: (scene) => Object.entries(scene.tables.values ?? {}).forEach(([name, [value]]) => (values[name] = value)),
    onPointer: (...pointer) => regulation?.onPointer(...pointer),
    draw(surface, scene) {
      const { context, toScreen, rem } = surface;
      context.strokeStyle = MEASURED;
      for (const place of Object.values(scene.tables).flatMap((table) => table.position_um ?? [])) {
        context.beginPath();
        context.arc(...toScreen(place), rem / 2, 0, 7);
        context.stroke();
      }
      regulation?.draw(surface);
    },
    update({ status, goal }) {
      const { outputs = [], measures = [] } = status.stages.inference;
      for (const { name } of status.frames.processed ? outputs.filter(({ kind }) => kind === "image") : []) {
        send("POST", "/measure", { value: name }).then(async (answer) => (values[name] = (await answer.json()).values?.[0] ?? null), () => {});
      }
      for (const [name, value] of Object.entries(values)) {
        plots[name] ??= plot(name, { measured: MEASURED, "set point": "#8f9bad" }, { unit: outputs.find((each) => each.name === name)?.unit });
        plots[name]([value, setPointOf(goal.regulation, name)], value?.toPrecision(4) ?? "–");
      }
      if (regulates && measures.length) regulation ??= regulationPanel(byId("view-panel"), "Regulation", { value: measures[0] }, true);
      regulation?.update(status, goal);
    },
  };
}
