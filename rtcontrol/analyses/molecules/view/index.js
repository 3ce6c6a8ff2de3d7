// The view of the molecule analysis: the reconstruction as it builds up, its resolution, and the density that is held.

import { call } from "/dashboard/connection.js";
import { byId, element, swatch, write } from "/dashboard/dom.js";
import { plot } from "/dashboard/plots.js";
import { regulationPanel, setPointOf, valueOf } from "/dashboard/regulation.js";
import { redraw } from "/dashboard/stage.js";
import { reconstruction } from "/dashboard/picture.js";

const MOLECULE = "#f0e442";

export default function (first) {
  const picture = reconstruction(), count = element("span", { id: "molecule-count" });
  const tabs = ["Reconstruction", "Camera"].map((name) => element("button", { role: "tab", onclick: () => choose(name) }, name));
  const hint = element("p", { className: "hint" }, "Scroll on the image to zoom, and drag to move.");
  const notice = element("p", { className: "hint", id: "molecule-notice" });
  const anew = element("button", { onclick: () => call("DELETE", "/picture") }, "Begin a new reconstruction");
  const bar = element("div", { className: "tabs", role: "tablist" }, ...tabs);
  byId("view-panel").append(element("section", {}, element("h2", {}, "Image", count), bar, hint, notice, anew));
  const regulation = first.policy?.regions && first.deflector !== "none" ? regulationPanel(byId("view-panel"), "Density", { set_point: 0.05 }) : null;
  const resolution = plot("Resolution", { FRC: "#56b4e9", "NeNA precision": "#e69f00" }, { unit: "nm" });
  const density = plot("Density", { measured: MOLECULE, "set point": "#8f9bad" }, { unit: "/µm²" });
  const depths = element("span", { className: "depths" });
  let shown, counts = [];

  function choose(name) {
    shown = name;
    tabs.forEach((tab) => (tab.ariaSelected = tab.textContent === name));
    redraw();
  }
  choose("Reconstruction");

  return {
    zooms: true,
    hidesSpots: () => shown === "Reconstruction",
    onScene: (scene) => (counts = [...counts.slice(-19), scene.tables.molecules.photons.length]),
    onPointer: regulation?.onPointer,
    draw(surface, scene) {
      const { context, toScreen, perUm } = surface;
      if (shown === "Reconstruction") picture.draw(surface);
      Object.assign(context, { strokeStyle: MOLECULE, lineWidth: 1 }).beginPath();
      for (const place of shown === "Camera" ? scene.tables.molecules.position_um : []) {
        const half = 3.5 * first.pixel_size_um * perUm;
        context.rect(...toScreen(place).map((px) => px - half), 2 * half, 2 * half);
      }
      context.stroke();
      regulation?.draw(surface);
    },
    update({ status, goal }) {
      const { molecules = 0, resolution_nm: nm = null, precision_nm: precision = null, drift_nm: drift = [], reason, depths_um: range } = status.stages.inference;
      write(count, `${molecules.toLocaleString("en")} molecules`);
      const driftNm = Math.round(Math.hypot(...drift));
      write(notice, reason ?? (driftNm ? `The reconstruction is corrected for ${driftNm} nm of drift.` : ""));
      write(depths, range ? `z from ${Math.round(1000 * range[0])} to ${Math.round(1000 * range[1])} nm` : "");
      byId("legend").replaceChildren(...(shown === "Camera" ? [swatch(MOLECULE, "molecule")] : range ? [depths] : []));
      resolution([nm, precision], nm === null ? "–" : `${nm.toFixed(0)} nm`);
      const regulated = status.laser === "armed" ? status.policy?.regions?.[0]?.measured : null;
      const overall = counts.reduce((sum, each) => sum + each, 0) / (counts.length || 1) / status.field_um[0] / status.field_um[1];
      const measured = valueOf(goal.regulation ?? {}) === "density" ? (regulated ?? overall) : overall;
      density([measured, setPointOf(goal.regulation, "density")], measured.toFixed(3));
      regulation?.update(status, goal);
      if (shown === "Reconstruction") picture.refresh();
    },
  };
}
