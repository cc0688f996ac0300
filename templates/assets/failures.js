// Failures in groups, by cause or by dtype, the largest first.
"use strict";

const GROUPINGS = { cause: "By cause", dtype: "By dtype" };
const grouping = state.get("by") === "dtype" ? "dtype" : "cause";

/** The part of a group that the scope and the status filter keep, counted by operator. */
function narrowed(group, id, scope) {
  const counts = new Counts();
  const operators = new Map();
  for (const [sheet, op, statusIndex, amount, example] of group.places) {
    const status = WORST_FIRST[statusIndex];
    if (!scope.has(index.sheets[sheet]) || !statusMatches(state.get("status"), status)) continue;
    counts.add(status, false, amount, true);
    entry(operators, index.operators[op].name, () => ({ amount: 0, example })).amount += amount;
  }
  return { ...group, id, counts, operators: [...operators].sort((a, b) => b[1].amount - a[1].amount) };
}

function groupItem(group, largest) {
  const names = group.operators.map(([name]) => name);
  const filter = grouping === "cause" ? { cause: group.id } : { uses: group.name, status: state.get("status") || "problem" };
  const operator = ([op, { amount, example }]) =>
    h("a.chip", { href: link("operator", { op, ...filter }) + "#cases", title: `such as ${example}` }, op, h("b", null, number(amount)));
  const title =
    grouping === "cause"
      ? [h("span.what", null, statusLabel(group.status), h("span.muted", null, phases[group.phase])), h("span.cause", null, group.text)]
      : [h("span.what", null, h("b", null, group.name ?? "no tensor dtype"), h("span.muted", null, group.counts.words))];
  const size = h("span.size", null, h("b", null, number(group.counts.total)), h("span", { style: `width: ${(100 * group.counts.total) / largest}%` }, group.counts.bar()));
  const where = names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");
  const summary = h("summary", null, size, h("span.about", null, title, h("span.meta", null, where)));
  return h("details.item.group", null, summary, h("div.chips", null, group.operators.map(operator)));
}

async function failures() {
  const scope = currentScope();
  const matches = searchFor(state.get("q"));
  const groups = (await load(`failures-${scope.backend}`))[`${grouping}s`]
    .map((group, id) => narrowed(group, id, scope))
    .filter((group) => group.counts.total && matches([group.text, group.name, ...group.operators.map(([name]) => name)].join(" ")))
    .sort((a, b) => b.counts.total - a.counts.total);
  if (!groups.length) return [partialNotice(scope), h("p.card.empty", null, "No failure matches.")];
  const lead =
    grouping === "cause"
      ? `${count(sum(groups.map((group) => group.counts.total)), "result")} did not pass, for ${count(groups.length, "cause")}.`
      : "A case counts against each dtype that blocks it, and otherwise against the dtype of its first input.";
  return [partialNotice(scope), h("p.muted", null, lead), pagedList(groups, (group) => groupItem(group, groups[0].counts.total))];
}

const page = new Page(failures);
const statusChoices = STATUS_CHOICES.filter(([value]) => value !== "problem" && (!meanings[value] || statusGroups.problem.includes(value)));
main.append(
  h("h1", null, "Failures"),
  h("div.toolbar.sticky", null, page.tabs(GROUPINGS, grouping), page.search("Search failures"), page.scopeControls(), page.select("status", "Status", statusChoices)),
  page.body,
);
page.draw();
