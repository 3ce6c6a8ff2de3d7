// The plots of the loop itself: frame rate, and latency by stage.

import { plot } from "./plots.js";

const STAGES = { waiting: "#3b6c94", analysis: "#4b9fd0", control: "#3ecf8e", deflector: "#b98cf2" };

export function loopPlots() {
  const rate = plot("Frame rate", { processed: "#3ecf8e", camera: "#8f9bad" });
  const latency = plot("Latency", { ...STAGES, p99: "#c9d2de" }, { unit: "ms", stacked: 4 });
  let counts = [];
  return (status) => {
    const now = performance.now() / 1000, { processed, skipped, lost } = status.frames;
    counts = [...counts.filter(({ time }) => time > now - 2), { time: now, processed, skipped }];
    const [done, passed] = [processed - counts[0].processed, skipped - counts[0].skipped];
    const share = done + passed > 0 ? done / (done + passed) : status.fps > 1 && now - counts[0].time > 1.5 ? 0 : 1;
    rate([share * status.fps, status.fps], `${status.fps.toFixed(status.fps < 30 ? 1 : 0)} fps`, [
      "processed",
      `camera · ${skipped} skipped${lost ? `, ${lost} lost` : ""}`,
    ]);
    const { p50, p99 } = status.latency_ms, names = Object.keys(STAGES);
    const medians = names.map((name) => status.latency_by_stage_ms[name].p50).map((ms, n) => (n === 3 && !ms ? null : ms));
    const texts = [...medians, p99].map((ms, n) => (ms === null ? null : `${names[n] ?? "p99"} ${ms.toFixed(1)}`));
    latency([...medians, p99], p50 === null ? "–" : `${p50.toFixed(1)} ms`, texts);
  };
}
