// Shows how far a stage that sorts by time has got, and what it waits for.

import { count, duration, fact, html } from "./dom.js";

const instant = (text) => (text ? new Date(text).toISOString().replace("T", " ").replace("Z", " UTC") : "–");

function bytes(value) {
  const [size, unit] = [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]].find(([size]) => value >= size) ?? [1, "B"];
  return `${Number((value / size).toFixed(1))} ${unit}`;
}

function sourceRow({ kind, name, watermark, lag_seconds, late, paused, absent }, slowest) {
  const notes = [];
  if (slowest?.kind === kind && slowest.name === name) {
    notes.push(kind === "stage" ? `partition ${slowest.partition} holds time back` : "holds time back");
  }
  if (paused) notes.push("ahead, so paused");
  if (absent) notes.push(`absent, so passed over: partition ${absent.join(", ")}`);
  const cell = (text, tone = "") => html("td", { class: tone }, text);
  return html(
    "tr", { class: "source" },
    cell(kind === "clock" ? "the clock" : `${kind} ${name}`), cell(instant(watermark)), cell(duration(lag_seconds)),
    cell(count(late), late > 0 ? "warn" : ""), cell(notes.join("; "), absent ? "warn" : "faint"),
  );
}

export function timeCard({ name, time }) {
  return html(
    "section", { class: "time" },
    html("h2", {}, `Time in ${name}`, html("small", {}, "over its partitions on this worker; latency includes the time that records are held")),
    html(
      "dl", {},
      fact("last handled", instant(time.now)),
      fact("held records", count(time.held_records)),
      fact("held memory", bytes(time.held_bytes)),
      fact("went early", count(time.early), time.early > 0 ? "warn" : ""),
    ),
    html(
      "table", {},
      html("tr", {}, ...["waits for", "watermark", "lag", "late", ""].map((title) => html("th", {}, title))),
      ...time.sources.map((source) => sourceRow(source, time.held_back_by)),
    ),
  );
}
