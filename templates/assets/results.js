// What the pages built from data share: counting, the cells of a grid, and the controls that pick results.
"use strict";

const index = opcheck.data.index;
const main = document.querySelector("main");
const SCOPE = ["backend", "suite", "variant"];
const { meanings, groups: statusGroups, phases } = index;
const WORST_FIRST = Object.keys(meanings); // the data names a status by its place here
const PASS_FIRST = ["pass", ...WORST_FIRST.filter((status) => status !== "pass")];
const CELL_STATES = {
  pass: "all pass",
  some: "some pass",
  fail: "wrong answer",
  error: "error or crash",
  unsupported: "unsupported",
  disputed: "disputed",
  untested: "allowed by the spec, untested",
  absent: "not in the spec",
};
const STATUS_CHOICES = [
  ["", "Any status"],
  ["problem", "Did not pass"],
  ["broken", "error, crash or timeout"],
  ...PASS_FIRST.map((status) => [status, meanings[status].label]),
];

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const unique = (values) => [...new Set(values)];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const link = (page, changes) => `${page}.html?${state.query(changes, SCOPE)}`;
const statusLabel = (status) => h(`span.status.s-${meanings[status].look}`, null, meanings[status].label);

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

/** Data comes in scripts, which a page opened from a file may load where it may not fetch. */
async function load(name) {
  if (!(name in opcheck.data)) {
    await new Promise((resolve, reject) => {
      const error = () => reject(new Error(`data/${name}.js is missing. Run opcheck report --html again.`));
      document.head.append(h("script", { src: `data/${name}.js?${opcheck.build}`, load: resolve, error }));
    });
  }
  return opcheck.data[name];
}

const statusMatches = (wanted, status) => !wanted || status === wanted || statusGroups[wanted]?.includes?.(status);

/** Results by status. Self-only ones are kept apart, and speak only where there is no other. */
class Counts {
  scored = {};
  selfOnly = {};

  add(status, isSelfOnly, amount = 1, counted = meanings[status].counted) {
    const counts = isSelfOnly ? this.selfOnly : this.scored;
    if (counted) counts[status] = (counts[status] ?? 0) + amount;
    return this;
  }

  get isSelfOnly() { return !Object.keys(this.scored).length && Object.keys(this.selfOnly).length > 0; }
  get shown() { return this.isSelfOnly ? this.selfOnly : this.scored; }
  get total() { return sum(Object.values(this.shown)); }
  get passed() { return this.shown.pass ?? 0; }
  get fraction() { return `${number(this.passed)}/${number(this.total)}`; }

  get state() {
    if (!this.total) return "untested";
    if (this.shown.fail) return "fail";
    if (this.passed) return this.passed === this.total ? "pass" : "some";
    return meanings[WORST_FIRST.find((status) => this.shown[status])].look;
  }

  get words() {
    const list = (counts) =>
      PASS_FIRST.filter((s) => counts[s]).map((s) => `${number(counts[s])} ${meanings[s].label}`).join(", ");
    const apart = list(this.selfOnly) && `self-only: ${list(this.selfOnly)}`;
    return [list(this.scored), apart].filter(Boolean).join("; ");
  }

  bar() {
    const parts = PASS_FIRST.filter((status) => this.shown[status]);
    const spans = parts.map((status) => h(`span.s-${meanings[status].look}`, { style: `flex-grow: ${this.shown[status]}` }));
    return h("div.bar", { role: "img", "aria-label": this.words, title: this.words }, spans);
  }
}

/** One cell of a grid. Without results it is untested if the spec allows it, and otherwise absent. */
function gridCell({ counts, allowed, name, href, text, span }) {
  if (!counts?.total && !allowed) return h("td.absent", { colspan: span, title: `${name}: ${CELL_STATES.absent}` });
  const title = `${name}: ${counts?.total ? counts.words : CELL_STATES.untested}`;
  const look = `a.cell.s-${counts?.state ?? "untested"}${counts?.isSelfOnly ? ".self-only" : ""}`;
  return h("td", { colspan: span }, h(look, { href, title, "aria-label": title, tabindex: -1 }, text));
}

function legend() {
  const key = (look, label) => h("li", null, h(`span.cell.${look}`, { "aria-hidden": "true" }), label);
  const keys = Object.entries(CELL_STATES).map(([name, label]) => key(`s-${name}`, label));
  return h("ul.legend", null, keys, key("s-pass.self-only", "self-only, not scored"));
}

/** A grid is one stop for Tab, and the arrow keys move inside it. */
function grid(head, rows, look = "") {
  const table = h(`table.grid${look}`, { keydown: moveInGrid }, h("thead", null, h("tr", null, head)), h("tbody", null, rows));
  table.querySelector("tbody a")?.setAttribute("tabindex", 0);
  return h("div.scroller", { tabindex: -1 }, table);
}

function moveInGrid(event) {
  const from = event.target;
  const row = from.closest("tr");
  const links = (tr) => [...tr.querySelectorAll("a")];
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  let to = links(row)[links(row).indexOf(from) + step];
  if (event.key === "ArrowUp" || event.key === "ArrowDown") {
    const rows = [...row.parentElement.rows].filter((tr) => tr.querySelector("a"));
    const x = from.getBoundingClientRect().left + 8;
    const distance = (a) => Math.max(a.getBoundingClientRect().left - x, x - a.getBoundingClientRect().right, 0);
    const next = rows[rows.indexOf(row) + step];
    to = next && links(next).sort((a, b) => distance(a) - distance(b))[0];
  }
  event.preventDefault();
  if (!to) return;
  from.tabIndex = -1;
  to.tabIndex = 0;
  to.focus();
}

/** The backend, suite and variant that the URL picks. An empty suite or variant means all of them. */
function currentScope() {
  const known = (name) => (index.sheets.some((sheet) => sheet[name] === state.get(name)) ? state.get(name) : "");
  const scope = { backend: Math.max(0, index.backends.indexOf(state.get("backend"))), suite: known("suite"), variant: known("variant") };
  scope.has = (sheet, free) => SCOPE.every((name) => name === free || scope[name] === "" || sheet[name] === scope[name]);
  return scope;
}

function partialNotice(scope, free) {
  const partial = index.sheets.filter((sheet) => sheet.partial && scope.has(sheet, free));
  const reasons = unique(partial.map((sheet) => `${index.backends[sheet.backend]} (${sheet.partial})`));
  return reasons.length > 0 && h("p.notice", null, `Partial results, not a whole suite: ${reasons.join(", ")}.`);
}

/** A page whose content is drawn from the URL, and drawn again whenever a control changes it. */
class Page {
  constructor(content, finish) {
    this.finish = finish;
    this.content = content;
    this.body = h("div.content");
    this.draws = 0;
  }

  async draw() {
    const draw = ++this.draws;
    const parts = await this.content().catch((error) => [h("p.notice", null, error.message)]);
    if (draw !== this.draws) return;
    this.body.replaceChildren(...parts.flat().filter(Boolean));
    for (const tab of document.querySelectorAll(".tabs a")) tab.search = state.query({ by: tab.dataset.by });
    for (const page of document.querySelectorAll("nav a")) page.search = state.query({}, SCOPE);
    await this.finish?.(() => draw === this.draws);
    if (draw === this.draws) main.dataset.drawn = location.search;
  }

  change(changes) {
    state.set(changes);
    this.draw();
  }

  select(name, label, choices, alsoChanges = {}) {
    const options = choices.map(([value, text]) => h("option", { value, selected: value === state.get(name) }, text));
    const change = (event) => this.change({ [name]: event.target.value, ...alsoChanges });
    return choices.length > 1 && h("select", { name, "aria-label": label, change }, options);
  }

  search(label) {
    const input = (event) => this.change({ q: event.target.value });
    return h("input", { id: "search", type: "search", placeholder: `${label} ( / )`, "aria-label": label, value: state.get("q"), input });
  }

  tabs(choices, current) {
    const tab = ([by, label]) => h("a", { href: "", "data-by": by, "aria-current": by === current && "page" }, label);
    return h("div.tabs", null, Object.entries(choices).map(tab));
  }

  scopeControls(free) {
    const choices = (name, all, label) => {
      const values = unique(index.sheets.map((sheet) => sheet[name]));
      return values.length > 1 ? [["", all], ...values.map((value) => [value, label(value)])] : [];
    };
    const backends = index.backends.map((name) => [name, name]);
    return [
      free !== "backend" && (this.select("backend", "Backend", backends, { cause: "" }) || h("span.chip", null, index.backends[0])),
      this.select("suite", "Suite", choices("suite", "All suites", (suite) => `${suite} suite`)),
      free !== "variant" && this.select("variant", "Variant", choices("variant", "All variants", (variant) => variant)),
    ];
  }
}

/** A list that starts short, since a page with thousands of rows opens slowly. */
function pagedList(items, element, size = 100) {
  const list = h("div.list");
  const more = h("button.more", { type: "button", click: () => extend(size * 10) });
  function extend(amount) {
    list.append(...items.slice(list.children.length, list.children.length + amount).map(element));
    more.hidden = list.children.length === items.length;
    more.textContent = `Show more (${number(items.length - list.children.length)} left)`;
  }
  extend(size);
  return h("div", null, list, more);
}

/** Sequences, optionals and maps share one column, since the spec's cells are of tensors. */
const dtypeColumn = (dtype) => (index.dtypes.includes(dtype) ? dtype : "other");

function inDtypeOrder(names) {
  const place = (name) => (index.dtypes.includes(name) ? index.dtypes.indexOf(name) : index.dtypes.length);
  return unique(names).sort((a, b) => place(a) - place(b));
}
