// One operator: its status lines, its faults, its versions against dtypes, its settings, and each of its cases.
"use strict";

const FILTERS = ["version", "dtype", "evidence", "feature", "value", "producer", "consumer", "against", "only", "status", "q"];
const filterLink = (changes) => link("operator", { op: op.name, ...changes });
const summary = h("div");
const listHead = h("div");

const featuresOf = (result) => (result.features ??= new Map(result.settings.map((text) => (text.includes("=") ? text.split(/=(.*)/, 2) : [text, "present"]))));
const isPort = (feature) => /^(in|out)put /.test(feature);
const valueOf = (result, feature) => featuresOf(result).get(feature) ?? (isPort(feature) ? "absent" : "default");
const evidenceOf = (results) => results.reduce((all, result) => all.add(result.evidence, result.grade), new Evidence());

/** A line for each backend and suite, of just the picked variants. */
function statusLines({ lines, resultsIn }) {
  const line = (backend) => {
    const suites = [...groupBy(pickedSheets({ backend }), (sheet) => index.sheets[sheet].suite)];
    const rows = suites.map(([suite, sheets]) => {
      const pieces = lines.find(([own]) => String(own) === String(sheets))?.[1];
      const href = (more) => filterLink({ backend, suite, ...more });
      return pieces && h("div.verdict", null,
        cell(evidenceOf(sheets.flatMap(resultsIn)).shown(), `${backend}, ${index.suites[suite]}`, href),
        h("p", null, h("span.muted", null, `${index.suites[suite]}: `), pieces.map((piece) => (Array.isArray(piece) ? h("code", null, piece[0]) : piece))));
    });
    const why = suites.length ? `has no case of ${op.name} in` : "has not run";
    const content = rows.some(Boolean) ? rows : h("p.muted", null, `${why} ${scopeName(scopeOfAddress()).replace("all suites", "any suite")}`);
    return h(backend === state.get("backend") ? "div.line.current" : "div.line", null, h("a", { href: filterLink({ backend }) }, wrapping(backend)), h("div", null, content));
  };
  const others = index.backends.filter((backend) => backend !== state.get("backend")).map(line);
  const folded = others.length > 3 ? h("details.others", null, h("summary", null, count(others.length, "other backend")), others) : others;
  return h("section.list.lines", null, line(state.get("backend")), folded);
}

function versionGrid(results) {
  const nodes = results.filter((result) => result.evidence !== EXPANDED);
  const cells = groupBy(nodes, (result) => `${result.version} ${dtypeColumn(result.dtype)}`);
  const dtypes = inDtypeOrder([...op.versions.flatMap((version) => version.dtypes), ...nodes.map((result) => dtypeColumn(result.dtype))]);
  const row = ({ since, last_opset: last, deprecated, dtypes: allowed }) => {
    const opsets = deprecated ? "deprecated" : since === last ? `opset ${since}` : `opsets ${since}–${last}`;
    const slot = (dtype) => {
      const [shown, name] = [evidenceOf(cells.get(`${since} ${dtype}`) ?? []).shown([NODE]), `${op.name}-${since} ${dtype}`];
      if (!shown.counts.total && !allowed.includes(dtype)) return absentCell(name);
      return h("td", null, cell(shown, name, (more) => filterLink({ version: since, dtype, ...more })));
    };
    return h("tr", null, h("th", { scope: "row" }, h("a", { href: filterLink({ version: since }) }, `Version ${since} `, h("span.muted", null, opsets))), dtypes.map(slot));
  };
  if (!op.versions.length || !dtypes.length) return [];
  const head = [h("th.corner"), dtypes.map((dtype) => h("th", { scope: "col" }, dtype))];
  const unseen = Counts.of(results.filter((result) => grades[result.grade].bug && result.evidence !== NODE));
  const mark = unseen.total > 0 && h("p.about", null,
    h(`a.mark.s-${unseen.look}`, { href: filterLink({ evidence: `${EXPANDED},${SELF_ONLY}`, status: "bug" }) }, unseen.words), " in expanded or self-only cases, which prove no cell.");
  return [heading("Versions and dtypes"), mark, grid(head, op.versions.map(row), ".versions")];
}

function featureTable(results) {
  const nodes = results.filter((result) => result.evidence !== EXPANDED && grades[result.grade].counted);
  const features = unique(nodes.flatMap((result) => [...featuresOf(result).keys()])).sort((a, b) => isPort(a) - isPort(b) || a.localeCompare(b));
  const row = (feature) => {
    const values = [...groupBy(nodes, (result) => valueOf(result, feature))].map(([value, own]) => [value, evidenceOf(own).shown([NODE])]);
    const share = ({ counts }, test) => counts.count(test) / counts.total;
    const worse = (one, other, test) => share(other, test) - share(one, test);
    values.sort(([a, one], [b, other]) => worse(one, other, (grade) => grade.bug) || worse(one, other, (grade) => grade.status !== "pass") || a.localeCompare(b, "en", { numeric: true }));
    const chip = ([value, shown]) => cell(shown, `${feature} ${value}`, (more) => filterLink({ feature, value, ...more }), [shown.counts.figure, h("code", null, value)]);
    return h("div.feature", null, h("span.name", null, wrapping(feature)), pagedList(`feature ${feature}`, values, chip, { size: 8, parent: h("div.chips.values") }));
  };
  return features.length ? [heading("Attributes, inputs and outputs"), pagedList("features", features, row, { size: 12 })] : [];
}

/** For a link from a comparison: which results it counts, and the result that each stands beside. */
async function compared(resultsIn) {
  if (!state.get("against") && !state.get("only")) return { isCounted: () => true };
  const { position, columns } = pickedComparison();
  if (position < 0 || columns.includes(undefined)) return { isCounted: () => false };
  const { unlike } = await load(`shared-${position}`);
  const tables = columns.map((sheet) => {
    const apart = new Set(unlike[sheet]);
    return new Map(resultsIn(sheet).filter((result) => grades[result.grade].counted && !apart.has(result.name)).map((result) => [result.name, result]));
  });
  const besideOf = state.get("against") ? (result) => tables[1].get(result.name) : undefined;
  return { besideOf, isCounted: (result) => tables.every((table) => table.has(result.name)) && (!besideOf || differ(result.grade, besideOf(result).grade)) };
}

function cases(results, { isCounted, besideOf }) {
  const [version, dtype, evidence, feature, value, producer, consumer, against] = FILTERS.map(state.get);
  const isPair = (result) => ["producer", "consumer", "middle"].map((name) => valueOf(result, name)).join() === `${producer},${consumer},default`;
  const filtered = results.filter((result) =>
    isCounted(result) &&
    (!(evidence || producer) || grades[result.grade].counted) && // a cell opens exactly the cases that it counts
    (!evidence || evidence.split(",").includes(result.evidence)) &&
    (!version || String(result.version) === version) &&
    (!dtype || dtypeColumn(result.dtype) === dtype) &&
    (!feature || valueOf(result, feature) === value) &&
    (!producer || isPair(result)));
  const found = searchResults(filtered);
  const shown = found.filter((result) => hasStatus(result.grade));
  const chips = page.filterChips([
    [`version ${version}`, "version"],
    [dtype, "dtype"],
    [`${feature}: ${value}`, "feature", "value"],
    [`${producer} → ${consumer}`, "producer", "consumer"],
    [{ [NODE]: "scored, not expanded", [`${NODE},${EXPANDED}`]: "not self-only" }[evidence] ?? evidence.replace(",", " or "), "evidence"],
    [`differs from ${against}`, "against"],
    ["shared cases", "only"],
  ]);
  const where = `${state.get("backend")} in ${scopeName(scopeOfAddress())}`;
  const reasons = [
    [results, `No case of ${op.name} ran on ${where}.`],
    [filtered, `None of the ${count(results.length, "result")} of ${where} fits these filters.`],
    [found, `“${state.get("q")}” is in no name, dtype, setting, status or message of these ${count(filtered.length, "result")}.`],
    [shown, `None of these ${count(found.length, "result")} has the status “${index.filters[state.get("status")]?.[0]}”.`],
  ];
  const reason = reasons.find(([own]) => !own.length)?.[1];
  const lead = h("span.muted", { role: "status" }, `${number(shown.length)} of ${count(results.length, "result")} on ${where}`);
  return [h("p.chips", null, lead, chips), reason ? empty(reason) : caseList(shown, { besideOf })];
}

let summaryScope;

async function operator() {
  if (!op) return [notice("This link names no operator. ", h("a", { href: link("matrix") }, "See all operators"))];
  const scope = state.query({}, SCOPE);
  if (scope !== summaryScope) {
    summary.replaceChildren();
    summaryScope = null;
  }
  const data = await loadOperator(op);
  const results = await withFailures(pickedSheets().flatMap(data.resultsIn));
  const comparison = await compared(data.resultsIn);
  if (scope !== state.query({}, SCOPE)) return []; // a later draw is under way
  if (scope !== summaryScope) {
    const failures = results.filter((result) => result.fault);
    const faults = failures.length > 0 && [heading("Faults"), faultList(failures, { ...scopeOfAddress(), op: op.name }, 5)];
    const parts = [partialNotice(), statusLines(data), faults, !neverRan() && versionGrid(results), featureTable(results)];
    summary.replaceChildren(...parts.flat(Infinity).filter(Boolean));
    summaryScope = scope;
  }
  return neverRan() ? [neverRan()] : cases(results, comparison);
}

const page = new Page(operator, ["op", ...FILTERS], { only: ["shared"] });
const op = index.operators[operatorNumber(state.get("op"))];
if (op) {
  document.title = `${op.name} · opcheck`;
  const domain = h("span.tag", null, op.custom ? `${op.domain}, outside the ONNX scores` : op.domain);
  main.append(h("div.title", null, h("h1", null, wrapping(op.name), " ", domain), h("div.toolbar", null, page.scopeControls())));
  listHead.append(heading(`Cases of ${op.name}`, "cases"), h("div.toolbar", null, page.search("name, dtype, setting or message"), page.statusControl()));
}
page.start([summary, listHead, page.body], () => FILTERS.some(state.get) && listHead.scrollIntoView());
