// Draws series of [time, value]. Both plots stretch to their box, and the newest value is at the right.

import { duration, svg } from "./dom.js";

const shortestSpan = 15; // seconds

// stretches returns a series as runs of "x,y" in a box of 100 by 100, broken where a value is missing.
function stretches(series, y) {
  const end = series.at(-1)?.[0];
  const span = Math.max(end - series[0]?.[0], shortestSpan);
  const runs = [[]];
  for (const [time, value] of series) {
    if (Number.isFinite(value)) runs.at(-1).push([100 - (100 * (end - time)) / span, y(value)]);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

function curves(series, y, tone) {
  return stretches(series, y).flatMap((run) => [
    svg("path", { class: `area ${tone}`, d: `M${run[0][0]},100 L${run.join(" ")} V100 Z` }),
    svg("path", { class: `curve ${tone}`, d: `M${run[0]} L${run.join(" ")}` }),
  ]);
}

const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

const known = (series) => series.map(([, value]) => value).filter(Number.isFinite);

export function sparkline(series, tone) {
  const highest = Math.max(...known(series), Number.MIN_VALUE);
  return svg("svg", { ...box, class: "spark", "aria-hidden": true }, ...curves(series, (value) => 100 - 85 * (value / highest), tone));
}

// latencyPlot has a logarithmic scale, over the whole decades that the values need.
export function latencyPlot(p50, p99) {
  const powers = known([...p50, ...p99]).map(Math.log10);
  const low = powers.length > 0 ? Math.floor(Math.min(...powers)) : -4;
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 2);
  const y = (value) => (100 * (high - Math.log10(value))) / (high - low);
  const grid = [];
  for (let power = low; power <= high; power++) {
    const at = `${y(10 ** power)}%`;
    grid.push(svg("line", { x2: "100%", y1: at, y2: at }), svg("text", { class: "faint", x: -6, y: at, dy: 4, "text-anchor": "end" }, duration(10 ** power)));
  }
  const lines = svg("svg", box, ...curves(p99, y, "violet"), ...curves(p50, y, "blue"));
  return svg("svg", { class: "plot", role: "img", "aria-label": "Latency over time" }, ...grid, lines);
}
