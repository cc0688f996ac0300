// Results one by one: loading them, listing them, and all that is known of each.
"use strict";

const resultKey = (result) => `${result.sheet} ${result.name}`;
const caseLink = ({ sheet, op, name }) => link("case", { ...scopeOf(index.sheets[sheet]), op: op.name, case: name });
const faultLink = (fault, more) => `fault.html?${state.query({ backend: fault.backend, id: fault.id, ...more }, [])}`;
const shortNumber = (value) => (value === 0 || (value >= 0.01 && value < 1e4) ? String(Number(value.toPrecision(3))) : value.toExponential(1));

/** A backend's faults, and the results in them. */
const loadFailures = (backend) =>
  load(`failures-${index.backends.indexOf(backend)}`, (data) => {
    const results = data.rows.map(([sheet, op, name, grade, evidence, facts, message, error]) => {
      const [version, dtype, dtypes, settings] = data.facts[facts];
      return { sheet, op: index.operators[op], name, grade, evidence: index.evidence[evidence], version, dtype, dtypes, settings, message: data.messages[message], error };
    });
    const pick = (rows) => rows.map((row) => results[row]);
    const faults = data.faults.map((fault, rank) => ({ ...fault, rank, backend, results: pick(fault.rows), smallest: results[fault.smallest] }));
    for (const fault of faults) for (const result of fault.results) result.fault = fault;
    const sets = (pairs) => new Map(pairs.map(([name, rows]) => [name, new Set(pick(rows))]));
    return { results, faults, blocked: sets(data.blocked), subsets: sets(Object.entries(data.subsets)), byKey: new Map(results.map((result) => [resultKey(result), result])) };
  });

/** An operator's status lines, and a function that gives its results in a sheet. */
const loadOperator = (op) =>
  load(`op-${index.operators.indexOf(op)}`, (data) => {
    const unpacked = new Map();
    const unpack = (sheet, own = data.sheets[sheet]) =>
      (own?.forms ?? []).map((form, row) => {
        const [name, facts, settings, attributes] = data.forms[form];
        const [version, opset, dtype, dtypes, standing] = data.facts[facts];
        const [phase, note, stderr, rest] = own.details[row] || [];
        const details = { attributes, phase, note: data.texts[note], stderr: data.texts[stderr], ...rest, sample: data.drawn[rest?.sample], outline: data.drawn[rest?.outline] };
        return { sheet, op, name, grade: own.grades[row], evidence: index.evidence[own.evidence[row]], version, opset, dtype, dtypes, standing, settings, error: own.errors[row], details };
      });
    return { lines: data.lines, resultsIn: (sheet) => entry(unpacked, sheet, () => unpack(sheet)) };
  });

/** Adds each failure's message and fault to an operator's results of one backend. */
async function withFailures(results) {
  if (results.some((result) => hasStatus(result.grade, "problem"))) {
    const { byKey } = await loadFailures(index.sheets[results[0].sheet].backend);
    for (const result of results) ({ message: result.message, fault: result.fault } = byKey.get(resultKey(result)) ?? {});
  }
  return results;
}

async function findResult({ sheet, op, name }) {
  const found = (await loadOperator(op)).resultsIn(sheet).filter((result) => result.name === name);
  return (await withFailures(found))[0];
}

function searchText(result) {
  const { label, words, status } = grades[result.grade];
  const { variant } = index.sheets[result.sheet];
  result.text ??= [result.name, result.op.name, result.dtype, ...result.dtypes, label, ...words, status, ...result.settings, result.message,
    result.evidence !== NODE ? result.evidence : "", variant !== "base" ? index.variants[variant] : "", result.fault?.id].join("\n");
  return result.text;
}

/** A fault's title need not be true of each of its cases, so it is the second choice. */
function searchResults(results) {
  const hits = search(results, state.get("q"), searchText, isOperator);
  if (hits.length || isOperator(state.get("q").trim().toLowerCase())) return hits;
  const faults = unique(results.map((result) => result.fault).filter(Boolean));
  const titled = new Set(search(faults, state.get("q"), (fault) => fault.title));
  return results.filter((result) => titled.has(result.fault));
}

const worstFirst = (results) => results.toSorted((a, b) => a.grade - b.grade || (a.name > b.name) - (a.name < b.name));

/** Such as "12 cases", or "12 cases (30 results)" where some are there in several variants. */
function casesCount(results) {
  const cases = new Set(results.map((result) => `${index.sheets[result.sheet].suite} ${result.name}`)).size;
  return count(cases, "case") + (cases < results.length ? ` (${count(results.length, "result")})` : "");
}

function factList(facts) {
  return h("dl.facts", null, facts.filter(([, value]) => value && value.length !== 0).map(([name, value]) => [h("dt", null, name), h("dd", null, value)]));
}

function valuesTable({ where, wrong, elements, worst = [], expected, actual }) {
  const rows = worst.length ? worst.map((each) => [`[${each.index.join(", ")}]`, each.expected, each.actual]) : [[null, expected, actual]];
  const row = (tag, cells) => h("tr", null, cells.slice(worst.length ? 0 : 1).map((text) => h(tag, null, text)));
  const caption = worst.length ? `${where}: ${number(wrong)} of ${count(elements, "element")} wrong${wrong > worst.length ? `, the worst ${worst.length} shown` : ""}` : where;
  return h("table.sample", null, h("caption", null, caption), h("thead", null, row("th", ["at", "expected", "actual"])), h("tbody", null, rows.map((cells) => row("td", cells))));
}

/** The model, the values, the facts and the command of a result from `findResult`. */
function caseView(result, { withFault = true, withLink = true } = {}) {
  const { attributes, phase, note, stderr, sample, outline, culprit, combination, command } = result.details;
  const sheet = index.sheets[result.sheet];
  const block = (text) => text && h("pre", null, text);
  const facts = factList([
    ["Fault", withFault && result.fault && h("a", { href: faultLink(result.fault) }, result.fault.title)],
    ["Message", block(result.message)],
    ["Stopped", phase !== "compare" && index.phases[phase]],
    ["Largest error", result.error > 0 && `${shortNumber(result.error)}, absolute`],
    ["Charged to", culprit ? `${culprit}, which also goes wrong alone` : combination?.length > 0 && `${combination.join(" + ")} together`],
    ["Note", note],
    ["Model", [[result.op.name, result.version].filter(Boolean).join("-"), result.opset && `opset ${result.opset}`, result.dtypes.join(", ")].filter(Boolean).join(" · ")],
    ["Settings", result.settings.flatMap((setting) => [h("code", null, setting), " "])],
    ["From", `${scopeName(sheet)}, with ${result.standing} expected values`],
    ["Stderr", block(stderr)],
  ]);
  const marks = { attributes: result.settings.slice(0, attributes), blamed: culprit, wrong: sample?.where };
  const picture = outline && drawGraph(outline, marks);
  const lacksPicture = !picture && grades[result.grade].bug && h("p.muted.small", null, "The run file holds no picture of this model. A new run records one.");
  const copy = h("div.command", null, h("pre", null, command ?? `opcheck show ${result.name} ${sheet.options}`), h("button.copy", { type: "button" }, "Copy"));
  const own = withLink && h("p.small", null, h("a", { href: caseLink(result) }, "This case on its own page, with every backend"));
  return h("div.case-view", null, picture, h("div", null, sample && valuesTable(sample), facts, copy, lacksPicture, own));
}

/** A row that opens. `beside` is its result on the backend that it is compared with. */
function caseItem(result, isOpen, beside) {
  const sheet = index.sheets[result.sheet];
  const tags = [sheet.variant !== "base" && term("variant", index.variants[sheet.variant]), result.evidence !== NODE && term(result.evidence)];
  const other = beside && h("span.beside", null, `${index.sheets[beside.sheet].backend}: `, badge(grades[beside.grade]));
  const summary = h("summary", null,
    badge(grades[result.grade]),
    h("span.name", null, wrapping(result.name)),
    h("span.meta", null, tags, [result.version && `version ${result.version}`, result.dtype].filter(Boolean).join(" · "), other),
    result.message && h("span.gist", null, result.message.slice(0, 300)));
  const body = h("div.opened", null, h("p.muted", null, "Loading…"));
  const item = h("details.item.case", { open: isOpen, toggle: () => item.open && item.fill() }, summary, body);
  let filled;
  item.fill = () => (filled ??= findResult(result).then(caseView, (error) => notice(error.message)).then((view) => body.replaceChildren(view)));
  return item;
}

const caseList = (results, { besideOf, isOpen = results.length === 1 } = {}) =>
  pagedList("cases", worstFirst(results), (result) => caseItem(result, isOpen, besideOf?.(result)));

// Sets of a backend's failures that a link can ask for, as `only`.
const SUBSETS = {
  ranked: "counted in the ranking",
  scored: "counted in the score",
  "self-only": "self-only",
  "custom-domain": "of custom domains",
  broke: "broken by the latest run",
};

/** The failures that the address picks, and if there is none, the first reason why. */
function pickFailures(results, { subsets, blocked }, subject) {
  const sheets = new Set(pickedSheets());
  const [status, only, dtype, op] = ["status", "only", "blocked", "op"].map(state.get);
  const steps = [
    [(own) => own.filter((result) => sheets.has(result.sheet)), `${subject} has no failure in ${scopeName(scopeOfAddress())}.`],
    [(own) => own.filter((result) => !only || subsets.get(only).has(result)), `No failure is among those ${SUBSETS[only]}.`],
    [(own) => own.filter((result) => !dtype || blocked.get(dtype)?.has(result)), `${dtype} blocks no case here.`],
    [(own) => own.filter((result) => !op || result.op.name === op), `No failure here is of ${op}.`],
    [searchResults, `“${state.get("q")}” is in no name, operator, dtype, setting, status or message of a failure here. Cases that pass are on their operator's page.`],
    [(own) => own.filter((result) => hasStatus(result.grade)), `No failure here has the status “${index.filters[status]?.[0]}”.`],
  ];
  let [picked, ofAnyStatus] = [results, results];
  for (const [step, reason] of steps) {
    [ofAnyStatus, picked] = [picked, step(picked)];
    if (!picked.length) return { picked, ofAnyStatus: step === steps.at(-1)[0] ? ofAnyStatus : [], reason };
  }
  return { picked, ofAnyStatus };
}

const isFailureStatus = (name) => name !== "problem" && index.filters[name][1].every((grade) => hasStatus(grade, "problem"));
const failureChips = () =>
  page.filterChips([[SUBSETS[state.get("only")], "only"], [`blocked by ${state.get("blocked")}`, "blocked"], [state.get("op"), "op"]]);

/** A row that leads to a fault's page, with the results of it that the list counts. */
function faultItem(fault, results, filters) {
  const operators = [...groupBy(results, (result) => result.op.name)].sort((a, b) => b[1].length - a[1].length).map(([name]) => name);
  const error = results.reduce((largest, result) => Math.max(largest, result.error), 0);
  const about = [operators.length > 3 && fewNames(operators, 8), error > 0 && `off by up to ${shortNumber(error)}`, !fault.isOwn && "no fault of the backend"];
  const size = h("span.size", null, h("b", null, number(results.length)), results.length < fault.results.length && ` of ${number(fault.results.length)}`);
  return h("a.item.fault", { href: faultLink(fault, filters) },
    badge(grades[fault.grade]), h("span.what", null, h("span.name", null, fault.title), " ", h("span.meta", null, about.filter(Boolean).join(" · "))), size);
}

function faultList(results, filters, size) {
  const parts = groupBy(results, (result) => result.fault);
  const order = [...parts].sort(([a], [b]) => a.rank - b.rank);
  return pagedList("faults", order, ([fault, own]) => faultItem(fault, own, filters), { size });
}
