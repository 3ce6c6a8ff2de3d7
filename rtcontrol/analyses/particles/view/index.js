// The view of the particle analysis: tracks, targets, shapes and rules, and the positioning error.

import { byId, swatch } from "/dashboard/dom.js";
import { plot } from "/dashboard/plots.js";
import { LASER } from "/dashboard/stage.js";
import { goalPanel } from "./goals.js";
import { TARGET, targetEditor } from "./targets.js";
import { teachPanel } from "./teach.js";
import { trackOverlay } from "./tracks.js";

export default async function (first) {
  const steers = first.deflector !== "none";
  const tracks = trackOverlay(first.stages.inference.classes), targets = steers ? targetEditor() : null;
  const showGoal = steers ? await goalPanel(first, byId("view-panel")) : null;
  const teaching = teachPanel(first, byId("view-panel"));
  const errors = steers && plot("Positioning error", { RMS: "#56b4e9", worst: "#5a6678" }, { unit: "nm", log: true });
  const counts = !steers && plot("Particles", { "in view": "#56b4e9" });

  return {
    settings: {
      focus_offset_um: { label: "Focus offset", unit: "µm", placeholder: "auto", laser: true },
      threshold: { label: "Detection threshold", placeholder: "auto" },
    },
    onScene: tracks.onScene,
    onPointer: (...pointer) => (teaching.isOpen() ? teaching : targets)?.onPointer(...pointer) ?? "",
    draw(surface, scene) {
      tracks.draw(surface, scene);
      targets?.draw(surface, scene);
      if (teaching.isOpen()) teaching.draw(surface);
    },
    update({ status, goal }) {
      const seen = tracks.census();
      const others = steers ? [swatch(TARGET, "target"), swatch(LASER, "laser")] : [];
      byId("legend").replaceChildren(...seen.map(({ name, colour, count }) => swatch(colour, `${name} ${count}`)), ...others);
      if (!steers) {
        const total = seen.reduce((sum, { count }) => sum + count, 0);
        return counts([total], `${total}`);
      }
      targets.update(status, goal);
      showGoal(status, goal);
      const rms = status.laser === "armed" ? (status.pattern?.rms_error_um ?? null) : null;
      const worst = rms === null ? null : 1000 * Math.max(...status.pattern.targets.map((target) => target.error_um));
      errors([rms && 1000 * rms, worst], rms === null ? "–" : rms < 1 ? `${Math.round(1000 * rms)} nm` : `${rms.toFixed(1)} µm`);
    },
  };
}
