// One operator: its status line, its versions against dtypes, its attributes, and each of its cases.
"use strict";

const opNumber = index.operators.findIndex((op) => op.name === state.get("op"));
const op = index.operators[opNumber];
const FILTERS = ["version", "dtype", "uses", "feature", "value", "cause"];
const NO_FILTERS = Object.fromEntries(FILTERS.map((name) => [name, ""]));
const MAX_VALUES = 14;

const isPort = (feature) => /^(in|out)put /.test(feature);
const valueOf = (result, feature) => result.features.get(feature) ?? (isPort(feature) ? "absent" : "default");
const provesCell = (result) => !result.expanded && meanings[result.status].counted;
const filterLink = (changes) => `?${state.query({ ...NO_FILTERS, q: "", status: "", ...changes })}#cases`;

function unpack(data) {
  const forms = data.forms.map(([name, version, opset, dtype, dtypes, features, expanded, standing]) => ({
    name, version, opset, dtype, dtypes, expanded, standing, features: new Map(features.map((id) => data.features[id])),
  }));
  return data.rows.map(([sheet, status, form, told]) => {
    const [cause, phase, message, note, stderr, error, ulp, command] = data.details[told] ?? [];
    return { ...forms[form], sheet: index.sheets[sheet], status: WORST_FIRST[status], cause, phase, message, note, stderr, error, ulp, command };
  });
}

function countBy(results, key) {
  const table = new Map();
  for (const result of results) entry(table, key(result), () => new Counts()).add(result.status, result.standing === "self-only");
  return table;
}

function statusLines(lines, results, scope) {
  const counts = countBy(results, (result) => result.sheet.backend);
  const row = ([backend, line]) =>
    h(Number(backend) === scope.backend ? "div.line.current" : "div.line", null,
      h("a", { href: `?${state.query({ backend: index.backends[backend], cause: "" })}` }, index.backends[backend]),
      h(`span.cell.s-${counts.get(Number(backend)).state}`, { title: counts.get(Number(backend)).words }, counts.get(Number(backend)).fraction),
      h("p", null, line.map((piece) => (Array.isArray(piece) ? h("code", null, piece[0]) : piece))));
  return h("section.card.lines", null, Object.entries(lines).map(row));
}

function versionGrid(results) {
  const proving = results.filter(provesCell);
  const cells = countBy(proving, (result) => `${result.version} ${dtypeColumn(result.dtype)}`);
  const dtypes = inDtypeOrder([...op.versions.flatMap((version) => version.dtypes), ...proving.map((result) => dtypeColumn(result.dtype))]);
  const row = ({ since, last_opset: last, deprecated, dtypes: allowed }) => {
    const opsets = deprecated ? "deprecated" : since === last ? `opset ${since}` : `opsets ${since}–${last}`;
    const cell = (dtype) => {
      const counts = cells.get(`${since} ${dtype}`);
      const name = `${op.name}-${since} ${dtype}`;
      return gridCell({ counts, allowed: allowed.includes(dtype), name, href: filterLink({ version: since, dtype }), text: counts?.fraction });
    };
    const title = h("a", { href: filterLink({ version: since }), tabindex: -1 }, `Version ${since} `, h("span.muted", null, opsets));
    return h("tr", null, h("th", { scope: "row" }, title), dtypes.map(cell));
  };
  if (!op.versions.length || !dtypes.length) return [];
  const head = [h("th.corner"), dtypes.map((dtype) => h("th", { scope: "col" }, dtype))];
  return [h("h2.section", null, "Versions and dtypes"), grid(head, op.versions.map(row), ".versions"), legend()];
}

function featureTable(results) {
  const proving = results.filter(provesCell);
  const features = unique(proving.flatMap((result) => [...result.features.keys()]));
  const row = (feature) => {
    const values = [...countBy(proving, (result) => valueOf(result, feature))];
    values.sort((a, b) => b[1].total - a[1].total || a[0].localeCompare(b[0], "en", { numeric: true }));
    const chips = values.map(([value, counts]) =>
      h(`a.cell.s-${counts.state}`, { href: filterLink({ feature, value }), title: counts.words }, h("code", null, value), counts.fraction));
    const rest = chips.splice(MAX_VALUES);
    const more = h("button", { type: "button", click: () => more.replaceWith(...rest) }, `${rest.length} more`);
    return [h("dt", null, feature), h("dd.chips", null, chips, rest.length > 0 && more)];
  };
  features.sort((a, b) => isPort(a) - isPort(b) || a.localeCompare(b));
  return features.length ? [h("h2.section", null, "Attributes, optional inputs and outputs"), h("dl.card.features", null, features.map(row))] : [];
}

const settings = (result) => [...result.features].map(([name, value]) => (isPort(name) ? name : `${name}=${value}`));

function caseDetails(result) {
  const block = (text) => text && h("pre", null, text);
  const command = result.command || `opcheck show ${result.name} ${result.sheet.options}`;
  const facts = [
    ["Stopped", phases[result.phase]],
    ["Message", block(result.message)],
    ["Worst error", [result.error && `${result.error} absolute`, result.ulp && `${result.ulp} ULP`].filter(Boolean).join(", ")],
    ["Note", result.note],
    ["Stderr", block(result.stderr)],
    ["Model", [result.opset && `opset ${result.opset}`, result.dtypes.join(", "), ...settings(result)].filter(Boolean).join(" · ")],
    ["Expected", `${result.standing} values, ${result.sheet.suite} suite`],
  ];
  const copy = h("button.copy", { type: "button" }, "Copy");
  const rows = facts.filter(([, value]) => value).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]);
  return h("dl.facts", null, rows, h("dt", null, "Reproduce"), h("dd.command", null, h("pre", null, command), copy));
}

function caseItem(result, open) {
  const tags = [result.sheet.flag, result.expanded && "expanded", result.standing === "self-only" && "self-only"];
  const summary = h("summary", null,
    statusLabel(result.status),
    h("span.name", null, result.name),
    h("span.meta", null, tags.filter(Boolean).map((tag) => h("span.tag", null, tag)), [result.version && `v${result.version}`, result.dtype].filter(Boolean).join(" · ")),
    result.message && h("span.gist", null, result.message.slice(0, 300)));
  return h("details.item.case", { open }, summary, caseDetails(result));
}

function caseList(results) {
  const [version, dtype, uses, feature, value, cause] = FILTERS.map(state.get);
  const matches = searchFor(state.get("q"));
  const shown = results.filter((result) =>
    // A cell or a value opens exactly the cases that it counts.
    (!(version || dtype || feature) || provesCell(result)) &&
    (!version || String(result.version) === version) &&
    (!dtype || dtypeColumn(result.dtype) === dtype) &&
    (!uses || result.dtype === uses || result.dtypes.includes(uses)) &&
    (!feature || valueOf(result, feature) === value) &&
    (!cause || String(result.cause) === cause) &&
    statusMatches(state.get("status"), result.status) &&
    (!state.get("q") || matches([result.name, result.dtype, result.message, ...settings(result)].join(" "))));
  shown.sort((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status) || (a.name > b.name) - (a.name < b.name));
  const active = [
    [version && `version ${version}`, { version: "" }],
    [dtype, { dtype: "" }],
    [uses && `uses ${uses}`, { uses: "" }],
    [feature && `${feature}: ${value}`, { feature: "", value: "" }],
    [cause && "one cause", { cause: "" }],
  ].filter(([label]) => label);
  const chips = active.map(([label, cleared]) => h("button.chip.filter", { type: "button", title: "Remove this filter", click: () => page.change(cleared) }, label));
  return [
    h("p.chips", null, h("span.muted", { role: "status" }, `${number(shown.length)} of ${count(results.length, "result")} on ${index.backends[currentScope().backend]}`), chips),
    shown.length ? pagedList(shown, (result) => caseItem(result, shown.length === 1)) : h("p.card.empty", null, "No case of this backend tests this."),
  ];
}

const summary = h("div");
let loaded;

async function operator() {
  if (!loaded) {
    const data = op.totals.length ? await load(`op-${opNumber}`) : { lines: {}, forms: [], rows: [] };
    loaded = { lines: data.lines, results: unpack(data) };
  }
  const scope = currentScope();
  const results = loaded.results.filter((result) => scope.has(result.sheet));
  const lines = loaded.results.length > 0 && statusLines(loaded.lines, loaded.results, scope);
  summary.replaceChildren(...[partialNotice(scope), lines, ...versionGrid(results), ...featureTable(results)].filter(Boolean));
  return caseList(results);
}

const page = new Page(operator);
if (op) {
  document.title = `${op.name} · opcheck`;
  const domain = h("span.tag", null, op.custom ? `${op.domain}, outside the ONNX scores` : op.domain);
  const cases = h("h2.section", { id: "cases" }, `Cases of ${op.name}`);
  main.append(
    h("div.toolbar.title", null, h("h1", null, op.name), domain, page.scopeControls()),
    summary,
    cases,
    h("div.toolbar.sticky", null, page.search("Search cases"), page.select("status", "Status", STATUS_CHOICES)),
    page.body,
  );
  page.draw().then(() => FILTERS.some(state.get) && cases.scrollIntoView());
} else {
  main.append(h("p.card.empty", null, `No operator is named “${state.get("op")}”. `, h("a", { href: link("matrix") }, "See all operators")));
}
