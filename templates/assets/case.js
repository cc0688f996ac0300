// One case in one variant on one backend, and how it does everywhere else.
"use strict";

function elsewhere(result, resultsIn) {
  const sheets = pickedSheets({ backend: "", suite: index.sheets[result.sheet].suite, variant: "" });
  const others = sheets.flatMap((sheet) => resultsIn(sheet).filter(({ name }) => name === result.name));
  const one = (other) =>
    h("a.beside", { href: caseLink(other), "aria-current": other === result && "page" }, badge(grades[other.grade]), ` ${index.variants[index.sheets[other.sheet].variant]}`);
  const rows = [...groupBy(others, (other) => index.sheets[other.sheet].backend)].map(([backend, own]) => [backend, h("div.chips", null, own.map(one))]);
  return others.length > 1 && [heading("On every backend"), h("section.card", null, factList(rows))];
}

async function casePage() {
  const [op, name] = [index.operators[operatorNumber(state.get("op"))], state.get("case")];
  if (!op) return [notice("This link names no operator. ", h("a", { href: link("failures", { by: "case", q: name }) }, "Search the failing cases"))];
  const nothing = neverRan();
  if (nothing) return [nothing];
  const { resultsIn } = await loadOperator(op);
  const sheet = pickedSheets().find((candidate) => resultsIn(candidate).some((result) => result.name === name));
  const back = h("a", { href: link("operator", { op: op.name }) }, `${op.name} on ${state.get("backend")}`);
  if (sheet === undefined) return [notice(`No case named “${name}” ran in ${scopeName(scopeOfAddress())}. See `, back)];
  const result = await findResult({ sheet, op, name });
  document.title = `${name} · opcheck`;
  return [
    h("p.crumbs", null, back),
    h("h1.long.case-name", null, wrapping(name)),
    h("p.chips", null, badge(grades[result.grade]), result.evidence !== NODE && term(result.evidence), h("span.muted", null, index.terms[grades[result.grade].label])),
    h("section.card", null, caseView(result, { withLink: false })),
    elsewhere(result, resultsIn),
  ];
}

const page = new Page(casePage, ["op", "case"]);
page.start([page.body]);
