// Detections by class, and their trails.

// Okabe and Ito's colours, which stay distinct with colour blindness.
const COLOURS = ["#f0e442", "#56b4e9", "#cc79a7", "#00c873", "#e69f00", "#b0a0ff"];
const TRAIL_S = 3, MAX_TRAIL_POINTS = 12000, MAX_LABELS = 60;

export function trackOverlay(firstClasses) {
  const classes = new Set(firstClasses); // a lab's function may bring more
  const colour = (name) => COLOURS[Math.max(0, [...classes].indexOf(name)) % COLOURS.length];
  let trails = new Map(), newest = { class: [] }, frame;

  function onScene(scene) {
    const { id, position_um: positions } = (newest = scene.tables.particles);
    newest.class.forEach((name) => classes.add(name));
    if (scene.frame === frame) return;
    frame = scene.frame;
    const longest = Math.floor(MAX_TRAIL_POINTS / (id.length || 1));
    const recent = (track) => (trails.get(track) ?? []).filter(({ time }) => time > scene.time_s - TRAIL_S).slice(-longest);
    trails = new Map(id.map((track, n) => [track, [...recent(track), { time: scene.time_s, at: positions[n] }]]));
  }

  function draw({ context, toScreen, perUm, rem }, { tables: { particles } }) {
    Object.assign(context, { lineJoin: "round", textAlign: "left" });
    particles.id.forEach((track, n) => {
      const [x, y] = toScreen(particles.position_um[n]), angle = particles.angle_rad[n];
      const radius = particles.radius_um[n] * perUm * 1.2 + 3;
      context.strokeStyle = context.fillStyle = colour(particles.class[n]);
      Object.assign(context, { globalAlpha: 0.6, lineWidth: rem / 12 });
      context.beginPath();
      trails.get(track)?.forEach(({ at }) => context.lineTo(...toScreen(at)));
      context.stroke();
      Object.assign(context, { globalAlpha: 1, lineWidth: particles.id.length > MAX_LABELS ? rem / 14 : rem / 9 });
      context.beginPath();
      context.arc(x, y, radius, 0, 7);
      if (angle !== null) {
        context.moveTo(x, y);
        context.lineTo(x + (radius + 4) * Math.cos(angle), y + (radius + 4) * Math.sin(angle));
      }
      context.stroke();
      if (particles.id.length <= MAX_LABELS) context.fillText(track, x + 0.75 * radius + 2, y - 0.75 * radius - 2);
    });
  }

  const census = () =>
    [...classes].map((name) => ({ name, colour: colour(name), count: newest.class.filter((each) => each === name).length })).filter(({ count }) => count);

  return { onScene, draw, census };
}
