// Loads the data, adds up the counts that the reader picks, and builds links.
"use strict";

const index = opcheck.data.index;
const { grades } = index; // worst first
const SCOPE = ["backend", "suite", "variant"];
const [NODE, EXPANDED, SELF_ONLY] = index.evidence;
const operatorNames = new Set(index.operators.map((op) => op.name.toLowerCase()));
const isOperator = (word) => operatorNames.has(word);
const operatorNumber = (name) => index.operators.findIndex((op) => op.name === name);

const link = (page, changes) => `${page}.html?${state.query(changes, SCOPE)}`;
const scopeOf = ({ backend, suite, variant }) => ({ backend, suite, variant });
const scopeOfAddress = () => Object.fromEntries(SCOPE.map((name) => [name, state.get(name)]));
const scopeName = ({ suite, variant }) =>
  [suite ? `the ${index.suites[suite]}` : "all suites", variant && (variant === "base" ? "as written" : `with ${index.variants[variant]}`)].filter(Boolean).join(" ");
const badge = (grade) => h(`span.status.s-${grade.look}`, null, grade.label);
const fewNames = (names, limit) => names.slice(0, limit).join(", ") + (names.length > limit ? ` and ${number(names.length - limit)} more` : "");
const hasStatus = (grade, wanted = state.get("status")) => !wanted || index.filters[wanted][1].includes(grade);

/** A name that may wrap between its words, and is never cut short. */
const wrapping = (name) => name.split(/(?<=[a-z])(?=[A-Z])|(?<=[._:/])/).flatMap((word) => [word, h("wbr")]);

function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) entry(groups, key(item), () => []).push(item);
  return groups;
}

const loads = new Map();

/** Data comes in scripts, which a page opened from a file may load where it may not fetch. */
function load(name, unpack = (data) => data) {
  const fetched = (resolve, reject) => {
    const error = () => {
      loads.delete(name);
      reject(new Error(`data/${name}.js did not load. Reload the page, or run opcheck report --html again.`));
    };
    document.head.append(h("script", { src: `data/${name}.js?${opcheck.build}`, load: () => resolve(opcheck.data[name]), error }));
  };
  return entry(loads, name, () => new Promise(fetched).then(unpack));
}

/** The numbers of the sheets that the address picks. An empty suite or variant means all of them. */
function pickedSheets(changes = {}) {
  const wanted = SCOPE.map((name) => [name, changes[name] ?? state.get(name)]).filter(([, value]) => value);
  return index.sheets.flatMap((sheet, position) => (wanted.every(([name, value]) => sheet[name] === value) ? [position] : []));
}

/** Results by grade. */
class Counts {
  amounts = [];

  static of(results) {
    return results.reduce((counts, result) => counts.add(result.grade), new Counts());
  }

  add(grade, amount = 1) {
    this.amounts[grade] = (this.amounts[grade] ?? 0) + amount;
    return this;
  }

  count(test) { return this.amounts.reduce((total, amount, grade) => total + (test(grades[grade], grade) ? amount : 0), 0); }
  get present() { return grades.filter((_, grade) => this.amounts[grade]); }
  get total() { return this.count((grade) => grade.counted); }
  get passed() { return this.count((grade) => grade.status === "pass"); }

  /** The look of the worst result. A silent wrong answer comes first here, since one mark must speak for all. */
  get look() {
    const looks = this.present.filter((grade) => grade.counted).map((grade) => grade.look);
    return looks.includes("fail") ? "fail" : (looks.find((look) => look !== "pass") ?? looks[0] ?? "untested");
  }

  /** What a cell says after its mark. The mark always stands with the number that it counts. */
  get figure() {
    const { look, total } = this;
    const marked = this.count((grade) => grade.counted && (grade.look === look || (look === "fail" && grade.status === "fail")));
    return marked === total ? `all ${number(total)}`.replace(/^all 1$/, "1") : `${number(marked)} of ${number(total)}`;
  }

  get words() {
    const phrase = ([, own]) => {
      const amount = this.count((grade) => own.includes(grade));
      const severities = own.filter((grade) => grade.severity).map((grade) => `${number(this.count((other) => other === grade))} ${grade.afterCount}`);
      return `${number(amount)} ${own[0].words[amount === 1 ? 0 : 1]}${severities.length ? ` (${severities.join(", ")})` : ""}`;
    };
    return [...groupBy(this.present, (grade) => grade.status)].map(phrase).join(", ");
  }

  bar() {
    const parts = this.present.filter((grade) => grade.counted).sort((a, b) => (b.status === "pass") - (a.status === "pass"));
    const part = (grade) => h(`span.s-${grade.look}`, { style: `flex-grow: ${this.count((other) => other === grade)}` });
    return h("span.bar", { "aria-hidden": "true" }, parts.map(part));
  }
}

/** Counts, kept apart by evidence. Self-only results speak only where there is no other. */
class Evidence {
  parts = new Map();

  add(evidence, grade, amount = 1) {
    entry(this.parts, evidence, () => new Counts()).add(grade, amount);
    return this;
  }

  merged(kinds) {
    const counts = new Counts();
    for (const kind of kinds) this.parts.get(kind)?.amounts.forEach((amount, grade) => counts.add(grade, amount));
    return counts;
  }

  /** The counts to show, and the evidence that they hold. */
  shown(kinds = [NODE, EXPANDED]) {
    const counts = this.merged(kinds);
    return counts.total || !this.parts.has(SELF_ONLY) ? { counts, kinds } : { counts: this.merged([SELF_ONLY]), kinds: [SELF_ONLY] };
  }
}

/** Sequences, optionals and maps share one column, since the spec's cells are of tensors. */
const dtypeColumn = (dtype) => (index.dtypes.includes(dtype) ? dtype : "other");

function inDtypeOrder(names) {
  const rank = (name) => (index.dtypes.includes(name) ? index.dtypes.indexOf(name) : index.dtypes.length);
  return unique(names).sort((a, b) => rank(a) - rank(b));
}

/** The comparison of the picked suite and variant, and the sheets in it that stand side by side. */
function pickedComparison() {
  const position = index.comparisons.findIndex(({ suite, variant }) => suite === state.get("suite") && variant === state.get("variant"));
  const { members = [], rivals = [] } = index.comparisons[position] ?? {};
  const pair = [state.get("backend"), state.get("against")].map((name) => members.find((sheet) => index.sheets[sheet].backend === name));
  return { position, members, columns: state.get("against") ? pair : rivals };
}

/** A run that states no severity does not differ from one that does. */
const differ = (one, other) =>
  grades[one].status !== grades[other].status || Boolean(one !== other && grades[one].severity && grades[other].severity);
