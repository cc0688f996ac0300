// Draws a model as a small graph, from its inputs at the top to its outputs at the bottom.
"use strict";

const BOX = { letter: 7.3, line: 17, padding: 10, gap: 14, step: 30, longest: 34 };

/** A box for each input, weight, node and output, with the boxes that feed it. */
function graphBoxes({ nodes = [], types = {}, inputs = [], weights = [], outputs = [] }, { attributes, blamed, wrong }) {
  const [boxes, makers] = [[], new Map()];
  const add = (look, lines, sources = []) => {
    const cut = (line) => (line.length > BOX.longest ? `…${line.slice(1 - BOX.longest)}` : line);
    boxes.push({ look, lines: lines.filter(Boolean).map(cut), sources, row: Math.max(-1, ...sources.map((box) => box.row)) + 1 });
    return boxes.at(-1);
  };
  const source = (name) =>
    entry(makers, name, () => add(inputs.includes(name) ? "input" : "weight", [weights.includes(name) ? `${name} (stored)` : name, types[name]]));
  for (const node of nodes) {
    const lines = [node.op, ...(nodes.length === 1 ? attributes.slice(0, 6) : [])];
    const box = add(node.op === blamed ? "node.blamed" : "node", lines, node.inputs.filter(Boolean).map(source));
    for (const name of node.outputs) makers.set(name, box);
  }
  for (const name of outputs) add(wrong?.split(/[ [,]/).includes(name) ? "output.blamed" : "output", [name, types[name]], [source(name)]);
  for (const box of boxes.filter((each) => !each.sources.length)) { // these stand just above their first use
    const uses = boxes.filter((other) => other.sources.includes(box));
    if (uses.length) box.row = Math.min(...uses.map((use) => use.row)) - 1;
  }
  return boxes;
}

/** An edge that skips rows gets a point in each, so that it passes between the boxes there. */
function graphEdges(boxes) {
  return [...boxes].flatMap((box) => box.sources.map((from, port) => {
    const path = [from];
    for (let row = from.row + 1; row < box.row; row++) path.push({ lines: [], sources: [path.at(-1)], row });
    boxes.push(...path.slice(1));
    box.sources[port] = path.at(-1);
    return { path, to: box, port };
  }));
}

function placeBoxes(boxes) {
  let [y, width] = [2, 0];
  for (const [, row] of [...groupBy(boxes, (box) => box.row)].sort(([a], [b]) => a - b)) {
    const pull = (box) => (box.sources.length ? sum(box.sources.map((from) => from.x)) / box.sources.length : y > 2 ? Infinity : 0);
    row.sort((a, b) => pull(a) - pull(b) || 0);
    const height = Math.max(...row.map((box) => box.lines.length)) * BOX.line + BOX.padding;
    for (const box of row) box.width = box.look ? Math.max(...box.lines.map((line) => line.length)) * BOX.letter + 2 * BOX.padding : 2;
    const total = sum(row.map((box) => box.width + BOX.gap)) - BOX.gap;
    let left = -total / 2;
    for (const box of row) {
      box.height = box.look ? box.lines.length * BOX.line + BOX.padding : height;
      Object.assign(box, { x: left + box.width / 2, y: y + (height - box.height) / 2 });
      left += box.width + BOX.gap;
    }
    [y, width] = [y + height + BOX.step, Math.max(width, total + 4)];
  }
  return [width, y - BOX.step + 2];
}

function drawEdge({ path, to, port }) {
  const curve = (from, x, y) => `C${from.x},${(from.y + from.height + y) / 2} ${x},${(from.y + from.height + y) / 2} ${x},${y}`;
  const x = to.x + (port - (to.sources.length - 1) / 2) * Math.min(18, (to.width - 12) / to.sources.length);
  const passes = path.slice(1).map((point, before) => `${curve(path[before], point.x, point.y)}v${point.height}`);
  const d = `M${path[0].x},${path[0].y + path[0].height}${passes.join("")}${curve(path.at(-1), x, to.y - 6)}`;
  return [h("svg:path.edge", { d }), h("svg:path.arrow", { d: `M${x},${to.y}l-3.5,-7h7z` })];
}

function drawBox({ look, lines, x, y, width, height }) {
  const text = lines.map((line, position) => h("svg:text", { x, y: y + (position + 1) * BOX.line }, line));
  return h(`svg:g.${look}`, null, h("svg:rect", { x: x - width / 2, y, width, height, rx: look.startsWith("node") ? 6 : 12 }), text);
}

function drawGraph(outline, marks) {
  const boxes = graphBoxes(outline, marks);
  if (!boxes.length) return null;
  const edges = graphEdges(boxes);
  const [width, height] = placeBoxes(boxes);
  const label = `The model: ${(outline.nodes ?? []).map((node) => node.op).join(", ")}`;
  const size = { viewBox: `${-width / 2} 0 ${width} ${height}`, style: `width: ${width}px; min-width: ${0.7 * width}px` };
  const picture = h("svg:svg", { role: "img", "aria-label": label, ...size }, edges.map(drawEdge), boxes.filter((box) => box.look).map(drawBox));
  return h("figure.graph", null, h("div", null, picture), outline.omitted > 0 && h("figcaption", null, `${count(outline.omitted, "earlier node")} not drawn`));
}
