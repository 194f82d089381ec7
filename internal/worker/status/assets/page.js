// Polls the worker, and keeps the page in step. The plots begin when the page is opened.

import { count, duration, fact, html, rate } from "./dom.js";
import { drawGraph } from "./graph.js";
import { latencyPlot, sparkline } from "./plot.js";
import { between } from "./rates.js";
import { timeCard } from "./time.js";

const pollMillis = 1000;
const timeoutMillis = 5000;
const keptSamples = 300;

const tones = { ready: "good", running: "good", healthy: "good", starting: "warn", stopping: "warn", paused: "warn", degraded: "warn", standby: "faint" };

const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);

const badge = (word) => html("span", { class: `badge ${tones[word] ?? "bad"}` }, word);

function showState(word) {
  Object.assign(document.getElementById("state"), { textContent: word, className: badge(word).className });
}

// atLeast marks a count that may be too low by any amount.
const atLeast = (value, unknown) => (unknown ? `${count(value)} + ?` : count(value));

function showTotals({ stages, dropped_unknown }, samples) {
  const series = (field) => samples.map((s) => [s.time, [...s.stages.values()].reduce((sum, stage) => sum + stage[field], 0)]);
  const total = (field) => stages.reduce((sum, stage) => sum + stage[field], 0);
  const tile = (name, field, value, tone) =>
    html("section", { class: "total" }, html("span", { class: "faint" }, name), html("strong", {}, value), sparkline(series(field), tone));
  show(
    "totals",
    tile("Records in", "in", rate(series("in").at(-1)[1]), "blue"),
    tile("Records out", "out", rate(series("out").at(-1)[1]), "blue"),
    tile("Messages waiting", "waiting", atLeast(total("waiting"), stages.some((stage) => stage.waiting_unknown)), "violet"),
    tile("Dead letters", "dead", count(total("dead")), "warn"),
    tile("Dropped", "dropped", atLeast(total("dropped"), dropped_unknown), "bad"),
  );
}

function stageCard(stage, samples) {
  const series = (field) => samples.map((s) => [s.time, s.stages.get(stage.name)?.[field]]);
  const { p50, p99 } = samples.at(-1).stages.get(stage.name);
  const owned = stage.owned?.length ?? 0;
  const mode = stage.mode === "running" && owned === 0 ? "standby" : stage.mode;
  return html(
    "section", { class: "stage" },
    html("h2", {}, stage.name, html("small", {}, `latency on ${stage.backend || "…"}`), badge(mode)),
    latencyPlot(series("p50"), series("p99")),
    html(
      "dl", {},
      fact("median", duration(p50), "blue"),
      fact("p99", duration(p99), "violet"),
      fact("partitions", `${owned} of ${stage.partitions}`),
      fact("restarts", count(stage.restarts), stage.restarts > 0 ? "warn" : ""),
    ),
  );
}

function deviceCard(device) {
  return html(
    "article", {},
    html("h3", {}, device.name, badge(device.status)),
    html("dl", {}, ...(device.sensors ?? []).map((sensor) => fact(sensor.name, sensor.value))),
    ...(device.reasons ?? []).map((reason) => html("p", { class: "warn" }, reason)),
  );
}

function deadLetter({ time, stage, subject, reason, payload }) {
  return html(
    "li", {},
    html("p", {}, html("small", {}, `${new Date(time).toLocaleTimeString()} in ${stage}`), html("bdi", {}, subject), html("bdi", { class: "bad" }, reason)),
    html("code", {}, payload),
  );
}

function showAll(now, before, samples) {
  document.title = `${now.pipeline} · Ringbus`;
  show("pipeline", now.pipeline);
  show("worker", [now.durable ? "durable" : "core NATS", now.worker].filter(Boolean).join(" · "));
  showState(now.state);
  showTotals(now, samples);
  show("graph", drawGraph(now, samples.at(-1)));
  show("stages", ...now.stages.map((stage) => stageCard(stage, samples)));
  show("times", ...now.stages.filter((stage) => stage.time).map(timeCard));
  show("devices", ...(now.devices ?? []).map(deviceCard));
  show("payloads", now.payloads_hidden ? "payloads and values are shown only with --show-payloads" : "");
  // Drawing them again would end a selection that is about to be copied.
  if (JSON.stringify(now.dead) !== JSON.stringify(before?.dead)) show("dead", ...(now.dead ?? []).map(deadLetter));
}

async function fetchSnapshot() {
  try {
    return await (await fetch("status/snapshot", { signal: AbortSignal.timeout(timeoutMillis) })).json();
  } catch {
    return undefined;
  }
}

async function poll(before, samples) {
  const now = await fetchSnapshot();
  document.body.classList.toggle("stale", !now);
  if (!now) {
    showState("no answer");
  } else {
    if (now.worker !== before?.worker) [before, samples] = [undefined, []];
    samples = [...samples, between(before, now)].slice(-keptSamples);
    showAll(now, before, samples);
  }
  setTimeout(poll, pollMillis, now ?? before, samples);
}

poll(undefined, []);
