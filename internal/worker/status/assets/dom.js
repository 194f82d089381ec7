// Builds elements, and words numbers. A string that is given as a child becomes text, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const fact = (name, value, tone = "") => html("div", {}, html("dt", {}, name), html("dd", { class: tone }, value));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (Number.isFinite(value) ? compact.format(value) : "–");

export const rate = (value) => (Number.isFinite(value) ? `${count(value)}/s` : "–");

export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, unit] = units.find(([size]) => Math.abs(seconds) >= size) ?? [1e-6, "µs"];
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}
