// The columns that operators can be laid against. Each axis gives its columns and, by operator, the results in each.
"use strict";

const LAST_OPSET = Math.max(...index.operators.flatMap((op) => op.versions.map((version) => version.last_opset)));
const versionAt = (op, opset) => op.versions.find((version) => version.since <= opset && opset <= version.last_opset);

/** Results by operator and column. Those of no column are under null. */
class Table {
  rows = new Map();

  add(op, column, evidence, grade, amount) {
    entry(this.of(index.operators[op]), column, () => new Evidence()).add(index.evidence[evidence], grade, amount);
  }

  of(op) {
    return entry(this.rows, op, () => new Map());
  }
}

/** `columnOf` gives undefined for a result that the picked filters leave out. */
async function cellTable(sheets, columnOf) {
  const table = new Table();
  const data = await load(`cells-${index.backends.indexOf(state.get("backend"))}`);
  for (const sheet of sheets) {
    for (const [op, version, dtype, ...counted] of data[sheet]) {
      const column = columnOf({ op: index.operators[op], version, dtype: dtypeColumn(dtype), sheet });
      if (column !== undefined) table.add(op, column, ...counted);
    }
  }
  return table;
}

async function opsetAxis() {
  const wanted = state.get("dtype");
  const columnOf = ({ op, version, dtype }) =>
    wanted && dtype !== wanted ? undefined : op.versions.some(({ since }) => since === version) ? version : null;
  const gap = (op, span) => (span > 0 ? [{ name: op.name, span }] : []);
  const slot = (op, { since, last_opset: last, deprecated, dtypes }) => ({
    key: since,
    name: `${op.name}-${since} ${wanted}`.trim(),
    isAllowed: !deprecated && (!wanted || dtypes.includes(wanted)),
    filter: { version: since },
    text: h("span", null, `v${since}`),
    span: last - since + 1,
  });
  return {
    table: await cellTable(pickedSheets(), columnOf),
    look: ".opsets",
    kinds: [NODE],
    about: `Each bar is one version of an operator, over the opsets that use it${wanted && `, with ${wanted} as its first input`}.`,
    columns: Array.from({ length: LAST_OPSET }, (_, opset) => String(opset + 1)),
    filter: () => ({ dtype: wanted }),
    slots: (op) => [
      ...gap(op, (op.versions[0]?.since ?? LAST_OPSET + 1) - 1),
      ...op.versions.map((version) => slot(op, version)),
      ...gap(op, LAST_OPSET - (op.versions.at(-1)?.last_opset ?? LAST_OPSET)),
    ],
  };
}

async function dtypeAxis() {
  const opset = Number(state.get("opset"));
  const versions = (op) => (opset ? [versionAt(op, opset)].filter(Boolean) : op.versions);
  const table = await cellTable(pickedSheets(), ({ op, version, dtype }) => (opset && versionAt(op, opset)?.since !== version ? undefined : dtype));
  const allowed = (op) => versions(op).flatMap((version) => version.dtypes);
  const columns = inDtypeOrder(index.operators.flatMap((op) => [...allowed(op), ...table.of(op).keys()]));
  const filter = (op) => ({ version: opset ? versionAt(op, opset)?.since : "" });
  const slots = (op) => {
    const [inSpec, name] = [new Set(allowed(op)), [op.name, filter(op).version].filter(Boolean).join("-")];
    return columns.map((dtype) => ({ key: dtype, name: `${name} ${dtype}`, isAllowed: inSpec.has(dtype), filter: { dtype }, text: "" }));
  };
  const about = `The dtype is that of the first input${opset ? `, and each operator is in its version of opset ${opset}` : ", over all versions"}.`;
  return { table, look: ".dtypes", kinds: [NODE], about, columns, filter, slots };
}

async function variantAxis() {
  const sheets = pickedSheets();
  const variants = unique(sheets.map((sheet) => index.sheets[sheet].variant));
  return {
    table: await cellTable(sheets, ({ sheet }) => index.sheets[sheet].variant),
    look: ".sheets",
    about: "A case is skipped in a variant that it has no form in, so the totals differ. “✕ 3 of 18” is 3 wrong answers in 18 cases.",
    columns: variants.map((variant) => index.variants[variant]),
    slots: (op) => variants.map((variant) => ({ key: variant, name: `${op.name} ${index.variants[variant]}`, isAllowed: true, filter: { variant } })),
  };
}

async function backendAxis() {
  const { position, members, columns } = pickedComparison();
  const against = state.get("against");
  const where = scopeName(scopeOfAddress());
  if (position < 0) return { problem: `No backend has run ${where}.` };
  if (columns.includes(undefined)) return { problem: `${columns[0] === undefined ? state.get("backend") : against} has not run ${where}.` };
  const table = new Table();
  let [shared, differing] = [0, 0];
  for (const [op, evidence, amount, pattern] of (await load(`shared-${position}`)).patterns) {
    const own = columns.map((sheet) => pattern[members.indexOf(sheet)]);
    if (own.includes(null)) continue;
    shared += amount;
    if (against && !differ(...own)) continue;
    differing += amount;
    own.forEach((grade, column) => table.add(op, column, evidence, grade, amount));
  }
  if (!shared) return { problem: `These backends have no case of ${where} in common.` };
  if (!differing) return { problem: `${state.get("backend")} and ${against} have the same result in all ${count(shared, "shared case")} of ${where}.` };
  const names = columns.map((sheet) => index.sheets[sheet].backend);
  const left = index.backends.filter((name) => !names.includes(name));
  return {
    table,
    sheets: columns,
    look: ".sheets",
    hasTotals: false,
    onlyTested: Boolean(against),
    about: against
      ? `Differences only: ${number(differing)} of the ${count(shared, "case")} of ${where} that both ran.`
      : `Each column counts the same ${count(shared, "case")} of ${where}. “✕ 3 of 18” is 3 wrong answers in 18 cases.` +
        (left.length ? ` Left out, with no whole run of it: ${left.join(", ")}.` : ""),
    columns: names,
    filter: () => (against ? { against } : { only: "shared" }),
    slots: (op) => names.map((backend, key) => {
      const filter = against ? { backend, against: names[1 - key] } : { backend };
      return { key, name: `${op.name}, ${backend}`, isAllowed: true, filter };
    }),
  };
}
