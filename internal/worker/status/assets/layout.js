// Places topics and kernels in columns, so that records flow from left to right.

export const nodeWidth = 148;
export const nodeHeight = 72;
const columnGap = 34;
const rowGap = 14;
const laneHeight = 4; // of an edge that passes through a column

// connect returns the nodes, and the edges between them. Kernels come
// in the order of the flow, so an edge that goes against it is feedback.
function connect({ topics, kernels }) {
  const byName = new Map(kernels.map((kernel, order) => [kernel.name, { kernel, order }]));
  const nodes = [...byName.values()];
  const edges = [];
  for (const topic of topics) {
    const publishers = (topic.from ?? []).map((name) => byName.get(name));
    const node = { topic, order: Math.max(-1, ...publishers.map((p) => p.order)) + 0.5 };
    nodes.push(node);
    edges.push(...publishers.map((from) => ({ from, to: node, topic })));
    edges.push(...(topic.to ?? []).map((name) => ({ from: node, to: byName.get(name), topic })));
  }
  for (const edge of edges) edge.feedback = edge.to.order < edge.from.order;
  return { nodes: nodes.sort((a, b) => a.order - b.order), edges };
}

// inColumns puts each node after all that feed it, and gives a long edge a lane in each column that it crosses.
function inColumns(nodes, edges) {
  const columns = [];
  const add = (cell) => ((columns[cell.column] ??= []).push(cell), cell);
  for (const node of nodes) {
    const arriving = edges.filter((edge) => edge.to === node && !edge.feedback);
    node.column = Math.max(-1, ...arriving.map((edge) => edge.from.column)) + 1;
    for (const edge of arriving) {
      edge.cells = [edge.from];
      for (let column = edge.from.column + 1; column < node.column; column++) {
        edge.cells.push(add({ column, height: laneHeight, after: [edge.cells.at(-1)] }));
      }
    }
    add(Object.assign(node, { height: nodeHeight, after: arriving.map((edge) => edge.cells.at(-1)) }));
  }
  return columns;
}

// layOut gives each node its left edge x and its middle y, and each edge its path.
export function layOut(snapshot) {
  const { nodes, edges } = connect(snapshot);
  const columns = inColumns(nodes, edges);
  const heightOf = (cells) => cells.reduce((sum, cell) => sum + cell.height + rowGap, 0);
  const height = Math.max(...columns.map(heightOf));
  for (const [column, cells] of columns.entries()) {
    const pull = (cell) => cell.after.reduce((sum, source) => sum + source.y / cell.after.length, 0);
    let top = (height - heightOf(cells)) / 2;
    for (const cell of cells.sort((a, b) => pull(a) - pull(b))) {
      cell.x = columnGap / 2 + column * (nodeWidth + columnGap);
      cell.y = top + (cell.height + rowGap) / 2;
      top += cell.height + rowGap;
    }
  }
  let bottom = height;
  for (const edge of edges) edge.path = edge.feedback ? loop(edge, (bottom += 10) - 6) : forward([...edge.cells, edge.to]);
  return { nodes, edges, width: columns.length * (nodeWidth + columnGap), height: bottom };
}

function forward([first, ...rest]) {
  let { y } = first;
  let path = `M${first.x + nodeWidth},${y}`;
  for (const cell of rest) {
    const middle = cell.x - columnGap / 2;
    path += ` H${cell.x - columnGap} C${middle},${y} ${middle},${cell.y} ${cell.x},${cell.y}`;
    ({ y } = cell);
  }
  return path;
}

// loop goes back beneath the graph.
function loop({ from, to }, depth) {
  const side = columnGap / 3;
  return `M${from.x + nodeWidth},${from.y} h${side} V${depth} H${to.x - side} V${to.y} h${side}`;
}
