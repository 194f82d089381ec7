// Draws the graph of topics and kernels. One that no partition on this worker touches is dimmed.

import { count, percent, rate, svg } from "./dom.js";
import { layOut, nodeHeight, nodeWidth } from "./layout.js";

const padding = 10;

const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function describeTopic(topic, rates) {
  return {
    kind: "topic", name: topic.name, about: topic.subject || "between kernels", here: topic.capacity > 0,
    speed: rates.topics.get(topic.name).rate,
    detail: `${count(topic.depth)} of ${count(topic.capacity)}`, share: topic.depth / topic.capacity,
  };
}

function describeKernel(kernel, rates) {
  const { rate: speed, busy } = rates.kernels.get(kernel.name);
  return {
    kind: "kernel", name: kernel.name, about: `${kernel.use} in ${kernel.stage}`, here: kernel.copies > 0, speed,
    detail: kernel.keys > 0 ? `${count(kernel.keys)} ${kernel.keys === 1 ? "key" : "keys"}` : `${percent(busy)} busy`, share: busy,
  };
}

function drawNode({ x, y }, { kind, name, about, here, speed, detail, share }) {
  const inner = nodeWidth - 2 * padding;
  const bar = { x: padding, y: 59, height: 4, rx: 2 };
  const readings = [
    svg("text", { class: "rate", x: padding, y: 52 }, rate(speed)),
    svg("text", { class: "faint", x: nodeWidth - padding, y: 52, "text-anchor": "end" }, detail),
    svg("rect", { ...bar, class: "track", width: inner }),
    svg("rect", { ...bar, class: `bar ${share > 0.8 ? "warn" : "blue"}`, width: share > 0 ? Math.max(inner * share, 4) : 0 }),
  ];
  return svg(
    "g", { class: `node ${kind}${here ? "" : " away"}`, transform: `translate(${x} ${y - nodeHeight / 2})` },
    svg("title", {}, `${kind} ${name}: ${about}`),
    svg("rect", { class: "box", width: nodeWidth, height: nodeHeight, rx: kind === "topic" ? 14 : 5 }),
    svg("text", { class: "name", x: padding, y: 20 }, cut(name, 15)),
    svg("text", { class: "faint", x: padding, y: 35 }, cut(about, 21)),
    ...(here ? readings : [svg("text", { class: "faint", x: padding, y: 56 }, "not running here")]),
  );
}

export function drawGraph(snapshot, rates) {
  const { nodes, edges, width, height } = layOut(snapshot);
  const graph = svg(
    "svg", { viewBox: `0 0 ${width} ${height}` },
    ...edges.map(({ path, topic }) => svg("path", { class: rates.topics.get(topic.name).rate > 0 ? "edge flowing" : "edge", d: path })),
    ...nodes.map((node) => drawNode(node, node.topic ? describeTopic(node.topic, rates) : describeKernel(node.kernel, rates))),
  );
  Object.assign(graph.style, { minWidth: `${0.8 * width}px`, maxWidth: `${1.15 * width}px` }); // beyond that it scrolls
  return graph;
}
