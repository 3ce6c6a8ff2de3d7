// The view of an analysis that has none: a plot for each value and image, and a circle for each row with a position.

import { send } from "./connection.js";
import { plot } from "./plots.js";

const MEASURED = "#f0e442";

// `policy` is the policy's view. It may have `onPointer`, `draw`, `update`, and `setPoint(goal, name)` for the plots.
export default function (policy) {
  const plots = {}, values = {};
  return {
    onScene: (scene) => Object.entries(scene.tables.values ?? {}).forEach(([name, [value]]) => (values[name] = value)),
    onPointer: policy.onPointer,
    draw(surface, scene) {
      const { context, toScreen, rem } = surface;
      context.strokeStyle = MEASURED;
      for (const place of Object.values(scene.tables).flatMap((table) => table.position_um ?? [])) {
        context.beginPath();
        context.arc(...toScreen(place), rem / 2, 0, 7);
        context.stroke();
      }
      policy.draw?.(surface, scene);
    },
    update(overview) {
      const { status, goal } = overview, { outputs = [] } = status.stages.inference;
      for (const { name } of status.frames.processed ? outputs.filter(({ kind }) => kind === "image") : []) {
        send("POST", "/measure", { value: name }).then(async (answer) => (values[name] = (await answer.json()).values?.[0] ?? null), () => {});
      }
      for (const [name, value] of Object.entries(values)) {
        plots[name] ??= plot(name, { measured: MEASURED, "set point": "#8f9bad" }, { unit: outputs.find((each) => each.name === name)?.unit });
        plots[name]([value, policy.setPoint?.(goal, name) ?? null], value?.toPrecision(4) ?? "–");
      }
      policy.update?.(overview);
    },
  };
}
