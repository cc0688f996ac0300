// The matrices: operators against opsets, dtypes, backends or variants.
"use strict";

const AXES = { opset: "By opset", dtype: "By dtype", backend: "By backend", variant: "By variant" };
const axis = Object.hasOwn(AXES, state.get("by")) ? state.get("by") : "opset";
const SHOW = {
  all: ["All operators", () => true],
  tested: ["Tested", (counts) => counts.total > 0],
  problem: ["With any failure", (counts) => counts.passed < counts.total],
  fail: ["With wrong answers", (counts) => counts.state === "fail"],
  unsupported: ["With unsupported cases", (counts) => counts.shown.unsupported > 0],
  pass: ["All passing", (counts) => counts.state === "pass"],
  untested: ["Untested", (counts) => counts.total === 0],
};

const FIRST_ROWS = 40;
let laterRows = [];

const cellsOf = (table, op) => entry(table, op, () => new Map());
const counted = (cells, key) => entry(cells, key, () => new Counts());

/** Counts by operator and column, from the results that prove a cell. */
async function specCells(scope) {
  const table = new Map();
  for (const [op, version, dtype, sheet, selfOnly, status, amount] of await load(`cells-${scope.backend}`)) {
    if (!scope.has(index.sheets[sheet])) continue;
    const cells = cellsOf(table, index.operators[op]);
    counted(cells, axis === "opset" ? version : dtypeColumn(dtype)).add(WORST_FIRST[status], selfOnly, amount);
  }
  return table;
}

async function opsetAxis(scope) {
  const table = await specCells(scope);
  const last = Math.max(...index.operators.flatMap((op) => op.versions.map((version) => version.last_opset)));
  const gap = (op, span) => span > 0 && gridCell({ name: op.name, span });
  const cell = (op, version) =>
    gridCell({
      counts: cellsOf(table, op).get(version.since),
      allowed: !version.deprecated,
      name: `${op.name}-${version.since}`,
      href: link("operator", { op: op.name, version: version.since }),
      text: String(version.since),
      span: version.last_opset - version.since + 1,
    });
  return {
    look: ".opsets",
    columns: Array.from({ length: last }, (_, opset) => String(opset + 1)),
    cells: (op) => [
      gap(op, (op.versions[0]?.since ?? last + 1) - 1),
      op.versions.map((version) => cell(op, version)),
      gap(op, last - (op.versions.at(-1)?.last_opset ?? last)),
    ],
  };
}

async function dtypeAxis(scope) {
  const table = await specCells(scope);
  const allowed = (op) => op.versions.flatMap((version) => version.dtypes);
  const tested = [...table.values()].flatMap((cells) => [...cells.keys()]);
  const columns = inDtypeOrder([...index.operators.flatMap(allowed), ...tested].filter(Boolean));
  const cells = (op) => {
    const inSpec = new Set(allowed(op));
    const cell = (dtype) => ({ counts: cellsOf(table, op).get(dtype), allowed: inSpec.has(dtype), name: `${op.name} ${dtype}` });
    const href = link("operator", { op: op.name });
    return columns.map((dtype) => gridCell({ ...cell(dtype), href: `${href}&dtype=${dtype}` }));
  };
  return { look: ".dtypes", columns, cells };
}

function totals(op, keep) {
  const counts = new Counts();
  for (const [sheet, selfOnly, status, amount] of op.totals) {
    if (keep(index.sheets[sheet])) counts.add(WORST_FIRST[status], selfOnly, amount);
  }
  return counts;
}

/** A column for each backend or variant, expanded cases included. */
function sheetAxis(scope) {
  const values = unique(index.sheets.filter((sheet) => scope.has(sheet, axis)).map((sheet) => sheet[axis]));
  const name = (value) => (axis === "backend" ? index.backends[value] : value);
  const cell = (op, value) => {
    const counts = totals(op, (sheet) => sheet[axis] === value && scope.has(sheet, axis));
    const href = link("operator", { op: op.name, [axis]: name(value) });
    return gridCell({ counts, allowed: true, name: `${op.name}, ${name(value)}`, href, text: counts.total && counts.fraction });
  };
  return { look: ".sheets", columns: values.map(name), cells: (op) => values.map((value) => cell(op, value)) };
}

async function matrix() {
  const scope = currentScope();
  const { look, columns, cells } = await ({ opset: opsetAxis, dtype: dtypeAxis }[axis] ?? sheetAxis)(scope);
  const matches = searchFor(state.get("q"));
  const wanted = (Object.hasOwn(SHOW, state.get("show")) ? SHOW[state.get("show")] : SHOW.all)[1];
  const domains = new Map([["ai.onnx", []]]);
  for (const op of index.operators) {
    const counts = totals(op, (sheet) => scope.has(sheet, axis));
    if (!matches(op.name) || !wanted(counts)) continue;
    const name = h("th", { scope: "row" }, h("a", { href: link("operator", { op: op.name }), title: op.name, tabindex: -1 }, op.name));
    const total = h("td.total", null, counts.total > 0 && h("div", null, counts.bar(), counts.fraction));
    entry(domains, op.domain, () => []).push([op, () => h("tr", null, name, cells(op), total)]);
  }
  const rows = [...domains].sort().flatMap(([domain, own]) => {
    const title = own[0]?.[0].custom ? `${domain}, outside the ONNX scores` : domain;
    const heading = () => h("tr.domain", null, h("th", { colspan: columns.length + 2 }, h("span", null, title)));
    return [...(domain === "ai.onnx" ? [] : [heading]), ...own.map(([, row]) => row)];
  });
  if (!rows.length) return [h("p.card.empty", null, "No operator matches.")];
  const shown = sum([...domains.values()].map((own) => own.length));
  const head = [
    h("th.corner", null, count(shown, "operator")),
    columns.map((column) => h("th", { scope: "col", title: column }, h("span", null, column))),
    h("th.total", null, "cases that pass"),
  ];
  laterRows = rows.splice(FIRST_ROWS);
  return [partialNotice(scope, axis), grid(head, rows.map((row) => row()), look), legend()];
}

/** The rows below the first screen are added once that screen is painted. */
async function addLaterRows(isCurrent) {
  const scroller = document.querySelector(".scroller");
  if (!scroller) return;
  // Where the opsets do not all fit, start at the newest.
  if (axis === "opset") scroller.scrollLeft = scroller.scrollWidth - scroller.clientWidth - scroller.querySelector(".total").offsetWidth;
  await new Promise((resolve) => setTimeout(resolve, 50));
  if (isCurrent()) scroller.querySelector("tbody").append(...laterRows.map((row) => row()));
}

const page = new Page(matrix, addLaterRows);
if (!state.get("show") && index.sheets.every((sheet) => sheet.partial)) {
  state.set({ show: "tested" }); // a selection of two operators should not hide among hundreds of empty rows
}
const showChoices = Object.entries(SHOW).map(([value, [label]]) => [value, label]);
main.append(
  h("h1.hidden", null, `Operators ${AXES[axis].toLowerCase()}`),
  h("div.toolbar", null, page.tabs(AXES, axis), page.search("Search operators"), page.scopeControls(axis), page.select("show", "Operators to show", showChoices)),
  page.body,
);
page.draw();
