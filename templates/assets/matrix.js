// The page of operators, against opsets, dtypes, backends or variants.
"use strict";

const VIEWS = { opset: "By opset", dtype: "By dtype", backend: "By backend", variant: "By variant", ...(index.hasGraphs && { graph: "Graphs" }) };
const AXES = { opset: opsetAxis, dtype: dtypeAxis, backend: backendAxis, variant: variantAxis };
const having = (filter) => (counts) => counts.count((_, grade) => hasStatus(grade, filter)) > 0;
const SHOW = {
  all: ["everything", () => true],
  tested: ["tested", (counts) => counts.total > 0],
  problem: ["with any failure", having("problem")],
  fail: ["with wrong answers", having("fail")],
  broken: ["with errors or crashes", having("broken")],
  unsupported: ["with unsupported cases", having("unsupported")],
  pass: ["all passing", (counts) => counts.look === "pass"],
  untested: ["untested", (counts) => counts.total === 0],
};
const OPSETS = Array.from({ length: LAST_OPSET }, (_, back) => String(LAST_OPSET - back));

function wholeRow(cells) {
  const whole = new Evidence();
  for (const own of cells.values()) {
    for (const [kind, counts] of own.parts) counts.amounts.forEach((amount, grade) => whole.add(kind, grade, amount));
  }
  return whole;
}

/** A mark for each kind of evidence with bugs that the row's cells do not show. */
function rowMarks(op, axis, href) {
  const cells = [...axis.table.of(op)];
  const isHidden = (kind) => cells.some(([key, own]) => own.parts.get(kind)?.count((grade) => grade.bug) && (key === null || !own.shown(axis.kinds).kinds.includes(kind)));
  return index.evidence.filter(isHidden).map((kind) => {
    const [key, own] = axis.hasTotals === false ? cells.find(([, each]) => each.parts.get(kind)?.count((grade) => grade.bug)) : [null, wholeRow(axis.table.of(op))];
    const bugs = new Counts();
    own.merged([kind]).amounts.forEach((amount, grade) => grades[grade].bug && bugs.add(grade, amount));
    const slot = axis.slots(op).find((each) => each.key === key);
    const words = `${slot?.name ?? op.name}, in ${kind === NODE ? "its" : kind} cases: ${bugs.words}`;
    const { status } = bugs.present.find((grade) => grade.look === bugs.look); // the mark stands with the number that it counts
    const text = `${number(bugs.count((grade) => grade.status === status))} ${kind === NODE ? "in no cell" : kind}`;
    return h(`a.mark.s-${bugs.look}`, { href: href({ ...slot?.filter, evidence: kind, status }), "aria-label": words }, text);
  });
}

function operatorRow(op, axis) {
  const href = (more) => link("operator", { op: op.name, ...axis.filter?.(op), ...more });
  const slot = ({ key, name, isAllowed, filter, text, span }) => {
    const shown = (axis.table.of(op).get(key) ?? new Evidence()).shown(axis.kinds);
    if (!shown.counts.total && !isAllowed) return absentCell(name, span);
    return h("td", { colspan: span }, cell(shown, name, (more) => href({ ...filter, ...more }), text));
  };
  const { counts } = wholeRow(axis.table.of(op)).shown();
  const total = axis.hasTotals !== false && h("td.total", null, counts.total > 0 && h("div", null, `${number(counts.passed)} of ${number(counts.total)}`, counts.bar()));
  const name = h("th", { scope: "row" }, h("div", null, h("a", { href: link("operator", { op: op.name }) }, wrapping(op.name)), rowMarks(op, axis, href)));
  return h("tr", null, name, axis.slots(op).map(slot), total);
}

async function matrix() {
  const [showLabel, isWanted] = SHOW[state.get("show") || "all"];
  const nothing = view !== "backend" && neverRan();
  if (nothing) return [nothing];
  if (view === "graph") return graphGrid(isWanted);
  const axis = await AXES[view]();
  if (axis.problem) return [empty(axis.problem)];
  const named = search(index.operators, state.get("q"), (op) => `${op.name}\n${op.domain === "ai.onnx" ? "" : op.domain}`, () => true);
  if (!named.length) return [empty(`No operator's name holds “${state.get("q")}”.`)];
  const hasRow = (op) => axis.table.of(op).size > 0 || (!axis.onlyTested && op.versions.length > 0);
  const operators = named.filter((op) => hasRow(op) && isWanted(wholeRow(axis.table.of(op)).merged(index.evidence)));
  if (!operators.length) {
    const subject = state.get("q") ? `None of the operators that match “${state.get("q")}”` : "No operator";
    return [empty(`${subject} ${axis.onlyTested ? "differs and " : ""}fits the filter “${showLabel}” in ${scopeName(scopeOfAddress())}.`)];
  }
  const domains = [...groupBy(operators, (op) => op.domain)].sort(([a, [one]], [b, [other]]) => one.custom - other.custom || a.localeCompare(b));
  const rows = domains.flatMap(([domain, own]) => {
    const title = h("th", { colspan: axis.columns.length + 1 + (axis.hasTotals !== false) }, h("span", null, own[0].custom ? `${domain}, outside the ONNX scores` : domain));
    return [...(domain === "ai.onnx" ? [] : [h("tr.domain", null, title)]), ...own.map((op) => operatorRow(op, axis))];
  });
  const head = [
    h("th.corner", null, count(operators.length, "operator")),
    axis.columns.map((column) => h("th", { scope: "col" }, h("span", null, wrapping(column)))),
    axis.hasTotals !== false && h("th.total", null, "cases that pass"),
  ];
  return [partialNotice(axis.sheets), h("p.about", null, axis.about), grid(head, rows, axis.look)];
}

const picksBackend = Boolean(state.get("backend"));
const page = new Page(matrix, ["by", "q", "show", "dtype", "opset", "against"], { by: Object.keys(VIEWS), show: Object.keys(SHOW), opset: OPSETS });
const view = state.get("by") || "opset";
if (!state.get("show") && index.sheets.every((sheet) => sheet.partial)) {
  state.set({ show: "tested" }); // a selection of two operators should not hide among hundreds of empty rows
}
if (view === "variant") state.set({ variant: "" });
if (view === "graph" && !picksBackend) state.set({ backend: index.sheets.find((sheet) => sheet.suite === "graphs")?.backend ?? state.get("backend") });
if (view === "backend") {
  const fitting = index.comparisons.filter((each) => ["suite", "variant"].every((name) => !state.get(name) || state.get(name) === each[name]));
  const [widest] = fitting.sort((a, b) => b.rivals.length - a.rivals.length);
  if (widest) state.set({ suite: widest.suite, variant: widest.variant });
}

const pairsOf = (values) => values.map((value) => [value, value]);
const CONTROLS = {
  opset: () => [page.scopeControls(), page.select("dtype", "Dtype", [["", "all dtypes"], ...pairsOf(CHOICES.dtype)])],
  dtype: () => [page.scopeControls(), page.select("opset", "Opset", [["", "all opsets"], ...pairsOf(OPSETS)])],
  backend: () => [
    page.backendControl(),
    page.select("against", "Against", [["", "all others"], ...pairsOf(index.backends)]),
    page.scopeControl("suite", false),
    page.scopeControl("variant", false),
  ],
  variant: () => [page.backendControl(), page.scopeControl("suite")],
  graph: () => page.scopeControls(),
};
const showControl = page.select("show", "Show", Object.entries(SHOW).map(([value, [label]]) => [value, label]));
page.start([
  h("div.title", null, h("h1", null, "Operators"), page.tabs(VIEWS, view)),
  h("div.toolbar", null, page.search("MaxPool Conv"), Object.hasOwn(CONTROLS, view) && CONTROLS[view](), showControl),
  page.body,
]);
