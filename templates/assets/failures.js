// A backend's faults, worst first; its failing cases; and the dtypes that block it.
"use strict";

const VIEWS = { fault: "Faults", case: "Cases", dtype: "Blocking dtypes" };
const FILTERS = ["q", "status", "only", "blocked", "op"];

/** A total for each status and severity. Each narrows the list to what it counts. */
function totals(results) {
  const counts = Counts.of(results);
  const total = (grade) => {
    const name = grade.severity || (grade.status === "fail" ? "unrated" : grade.status);
    const isCurrent = state.get("status") === name;
    const amount = counts.count((other) => other === grade);
    const aside = name === "unrated" && counts.present.some(({ severity }) => severity) ? " of no stated severity" : "";
    const label = grade.severity ? grade.afterCount : grade.words[amount === 1 ? 0 : 1] + aside;
    return h(`a.figure.s-${grade.look}`, { href: `?${state.query({ status: isCurrent ? "" : name })}`, "aria-current": isCurrent && "true" }, h("b", null, number(amount)), " ", label);
  };
  return results.length > 0 && h("div.figures", null, counts.present.map(total));
}

function blockingDtypes(picked, { blocked }) {
  const rows = [...blocked].map(([dtype, own]) => [dtype, picked.filter((result) => own.has(result))]).filter(([, own]) => own.length);
  if (!rows.length) return [empty(`No dtype blocks any of the ${casesCount(picked)} that fail here.`)];
  const row = ([dtype, own]) =>
    h("a.item.fault.blocker", { href: `?${state.query({ by: "case", blocked: dtype })}` },
      h("code", null, dtype),
      h("span.what", null, h("span.name", null, `blocks ${casesCount(own)}`), " ", h("span.meta", null, fewNames(unique(own.map((result) => result.op.name)), 8))));
  const about = "A dtype blocks a case if the backend refuses it everywhere, or refuses it in the case's operator and takes other dtypes there.";
  return [h("p.about", null, about), h("div.list", null, rows.sort((a, b) => b[1].length - a[1].length).map(row))];
}

async function failures() {
  const nothing = neverRan();
  if (nothing) return [nothing];
  const backend = state.get("backend");
  const data = await loadFailures(backend);
  const { picked, ofAnyStatus, reason } = pickFailures(data.results, data, backend);
  const faults = unique(picked.map((result) => result.fault)).filter((fault) => fault.isOwn).length;
  const narrowed = FILTERS.some(state.get) ? " within these filters" : "";
  const lead = picked.length > 0 && h("span.muted", { role: "status" }, `${casesCount(picked)}${narrowed} did not pass on ${backend} in ${scopeName(scopeOfAddress())}, with ${count(faults, "fault")}.`);
  const filters = Object.fromEntries([...SCOPE, ...FILTERS].map((name) => [name, state.get(name)]));
  const lists = { fault: () => faultList(picked, filters, 100), case: () => caseList(picked), dtype: () => blockingDtypes(picked, data) };
  return [partialNotice(), totals(ofAnyStatus), h("p.chips", null, lead, failureChips()), reason ? empty(reason) : lists[view]()];
}

const page = new Page(failures, ["by", ...FILTERS], { by: Object.keys(VIEWS), only: Object.keys(SUBSETS) });
const view = state.get("by") || "fault";
page.start([
  h("div.title", null, h("h1", null, "Faults"), page.tabs(VIEWS, view)),
  h("div.toolbar", null, page.search("case, operator, dtype or message"), page.scopeControls(), page.statusControl(isFailureStatus)),
  page.body,
]);
