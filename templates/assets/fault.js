// One fault: what triggers it, its smallest case, and all its cases.
"use strict";

const FILTERS = ["q", "status", "only", "blocked", "op"];
const head = h("div");
const listHead = h("div", { hidden: true });

function faultFacts(fault, { combination = [] }) {
  const { results } = fault;
  const triggers = combination.length ? [`${combination.join(" + ")} in one graph`] : fault.triggers;
  const operators = [...groupBy(results, (result) => result.op.name)].sort((a, b) => b[1].length - a[1].length);
  const chip = ([op, own]) => h("a.chip", { href: faultLink(fault, { op }) }, op, h("b", null, number(own.length)));
  const sheets = unique(results.map((result) => result.sheet)).sort((a, b) => a - b);
  return factList([
    ["Triggers", triggers.length ? triggers.flatMap((trigger) => [h("code", null, trigger), " "]) : "no one setting sets these cases apart"],
    ["Results", Counts.of(results).words],
    ["Operators", pagedList("operators", operators, chip, { size: 12, parent: h("div.chips") })],
    ["Dtypes", inDtypeOrder(results.map((result) => result.dtype).filter(Boolean)).join(", ")],
    ["Seen in", sheets.map((sheet) => scopeName(index.sheets[sheet])).join("; ")],
  ]);
}

async function drawHead(fault) {
  const smallest = await findResult(fault.smallest);
  document.title = `${fault.title} · opcheck`;
  head.replaceChildren(
    h("p.crumbs", null, h("a", { href: link("failures") }, `Faults of ${fault.backend}`), " / ", h("a", { href: faultLink(fault) }, fault.id)),
    h("h1.long", null, fault.title),
    h("p.chips", null, badge(grades[fault.grade]), h("span", null, casesCount(fault.results)), h("span.muted", null, index.terms[grades[fault.grade].label])),
    h("section.card", null, faultFacts(fault, smallest.details)),
    heading(["Smallest case ", h("a.case-name", { href: caseLink(smallest) }, wrapping(smallest.name))]),
    h("section.card.smallest", null, caseView(smallest, { withFault: false, withLink: false })),
  );
  listHead.hidden = false;
}

async function faultPage() {
  const data = await loadFailures(state.get("backend"));
  const fault = data.faults.find(({ id }) => id === state.get("id"));
  if (!fault) {
    const why = `${state.get("backend")} has no fault “${state.get("id")}” in these runs. It may be fixed, or show in another way now. `;
    return [notice(why, h("a", { href: link("failures") }, "See its faults"))];
  }
  if (listHead.hidden) await drawHead(fault);
  const { picked, reason } = pickFailures(fault.results, data, "This fault");
  const lead = h("span.muted", { role: "status" }, picked.length < fault.results.length ? `${casesCount(picked)}, of ${casesCount(fault.results)} in the fault` : casesCount(picked));
  return [h("p.chips", null, lead, failureChips()), reason ? empty(reason) : caseList(picked, { isOpen: false })];
}

const page = new Page(faultPage, ["id", ...FILTERS], { only: Object.keys(SUBSETS) });
const controls = [page.search("case, dtype or message"), page.scopeControl("suite"), page.scopeControl("variant"), page.statusControl(isFailureStatus)];
listHead.append(heading("Its cases", "cases"), h("div.toolbar", null, controls));
page.start([head, listHead, page.body], () => ["q", "op"].some(state.get) && listHead.scrollIntoView());
