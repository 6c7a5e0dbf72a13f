// A small plot of the last two minutes.
import { draw, make } from "./dom.js";
import { HISTORY_SECONDS } from "./status.js";

const WIDTH = 300;
const HEIGHT = 100;

/**
 * A point is its age in seconds and its value. Events are dots; others join into a line.
 * @typedef {{name: string, points: [number, number][], isEvents?: boolean}} Series
 */

/**
 * The least of 1, 2, 5, 10 and so on that is no less.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value) ?? 10);
}

/**
 * @param {Series} series
 * @param {number} index
 * @param {number} top
 */
function renderSeries({ points, isEvents }, index, top) {
  const places = points.map(([age, value]) =>
    [WIDTH * (1 - age / HISTORY_SECONDS), HEIGHT * (1 - value / top)].map((n) => n.toFixed(1)),
  );
  const line = places
    .map(([x, y], i) => (isEvents ? `M${x} ${y}h0` : `${i ? "L" : "M"}${x} ${y}`))
    .join("");
  const area = !isEvents && places.length > 0 && `${line}V${HEIGHT}H${places[0][0]}Z`;
  return draw(
    "g",
    { class: `series${index}` },
    draw("path", { class: "area", d: area }),
    draw("path", { class: isEvents ? "dots" : "line", d: line }),
  );
}

/**
 * @param {string} title
 * @param {Series[]} all
 * @param {(value: number) => string} spell
 * @param {number} leastTop
 */
export function renderPlot(title, all, spell, leastTop) {
  const top = roundUp(
    Math.max(leastTop, ...all.flatMap(({ points }) => points.map(([, value]) => value))),
  );
  const figures = all.map(({ name, points }, i) => {
    const last = points.at(-1);
    return make(
      "div",
      { class: `figure series${i}` },
      make("strong", {}, last ? spell(last[1]) : "–"),
      make("span", {}, name),
    );
  });
  const grid = draw("path", {
    class: "grid",
    d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join(""),
  });
  const shape = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title}, over the last two minutes`,
  };
  return make(
    "section",
    { class: "card plot", "aria-label": title },
    make("h2", {}, title),
    make("div", { class: "figures" }, figures),
    make("small", {}, spell(top)),
    draw(
      "svg",
      shape,
      grid,
      all.map((series, i) => renderSeries(series, i, top)),
    ),
    make("div", { class: "axis" }, make("small", {}, "2 min ago"), make("small", {}, "now")),
  );
}
