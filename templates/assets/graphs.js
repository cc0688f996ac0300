// The graphs suite: producers against their consumers, and the graphs that are no such pair.
"use strict";

const GRAPH_OP = "(graph)";
const GRAPH_GROUPS = { recipe: "Idioms and structures", middle: "Chains of three, by the operator between", family: "Other graphs" };

const MOST_LINES = 100;

/** Past some size, operators with few partners would leave the grid mostly empty. */
function wellPaired(names) {
  const groups = [...groupBy(names, (name) => name)];
  const most = Math.max(...groups.map(([, own]) => own.length));
  return groups.filter(([, own]) => groups.length <= MOST_LINES || 8 * own.length >= most).map(([name]) => name).sort();
}

async function graphGrid(isWanted) {
  const data = await load(`graphs-${index.backends.indexOf(state.get("backend"))}`);
  const [pairs, others] = [new Map(), new Map()];
  for (const [part, evidence, grade, amount] of pickedSheets().flatMap((sheet) => data[sheet] ?? [])) {
    const [table, key] = Array.isArray(part) ? [entry(pairs, part[0], () => new Map()), part[1]] : [others, part];
    entry(table, key, () => new Evidence()).add(index.evidence[evidence], grade, amount);
  }
  if (!pairs.size && !others.size) return [empty(`${state.get("backend")} has no results of the graphs suite in ${scopeName(scopeOfAddress())}.`)];

  // One graph is often all that a cell has, so it shows self-only graphs too, and is outlined if it has no other.
  const shown = (own) => ({ counts: own.merged(index.evidence), kinds: own.shown().kinds[0] === SELF_ONLY ? [SELF_ONLY] : [] });
  const href = (filter) => (more) => link("operator", { op: GRAPH_OP, ...filter, ...more });
  const kept = (items, textOf) => search(items.filter((item) => isWanted(shown(item.at(-1)).counts)), state.get("q"), textOf, () => true);
  const cells = kept([...pairs].flatMap(([producer, own]) => [...own].map((pair) => [producer, ...pair])), ([producer, consumer]) => `${producer}\n${consumer}`);
  const [producers, consumers] = [0, 1].map((side) => wellPaired(cells.map((pair) => pair[side])));
  const row = (producer) =>
    h("tr", null, h("th", { scope: "row" }, wrapping(producer)), consumers.map((consumer) => {
      const [own, name] = [pairs.get(producer).get(consumer), `${producer} → ${consumer}`];
      return own ? h("td", null, cell(shown(own), name, href({ producer, consumer }), "")) : absentCell(name, 1, "no such graph ran");
    }));
  const head = [h("th.corner", null, "producer ↓", h("br"), "consumer →"), consumers.map((name) => h("th", { scope: "col" }, h("span", null, wrapping(name))))];

  const groups = groupBy(kept([...others].sort(([a], [b]) => a.localeCompare(b)), ([choice]) => choice), ([choice]) => choice.split("=")[0]);
  const chip = ([choice, own]) => {
    const [feature, value] = choice.split(/=(.*)/);
    return cell(shown(own), choice, href({ feature, value }), [shown(own).counts.figure, h("code", null, value)]);
  };
  const lists = [...groups].map(([name, own]) => [heading(GRAPH_GROUPS[name]), h("div.card.chips.values", null, own.map(chip))]);
  const worst = ([, , own]) => grades.indexOf(shown(own).counts.present[0]);
  const rare = cells.filter(([producer, consumer]) => !producers.includes(producer) || !consumers.includes(consumer)).sort((a, b) => worst(a) - worst(b));
  const pairChip = ([producer, consumer, own], name = `${producer} → ${consumer}`) =>
    cell(shown(own), name, href({ producer, consumer }), [shown(own).counts.figure, h("code", null, name)]);
  const rareList = pagedList("pairs", rare, (pair) => pairChip(pair), { size: 30, parent: h("div.chips.values") });
  if (rare.length) lists.unshift([heading("Pairs outside the grid, worst first"), h("div.card", null, rareList)]);
  if (!cells.length && !lists.length) return [empty("No graph fits the search and the filter.")];
  const about = h("p.about", null, "Each cell holds the graphs in which the operator of its row feeds that of its column. A dot is a pair that did not run.");
  return [partialNotice(), cells.length > 0 && [about, grid(head, producers.map(row), ".dtypes.pairs")], lists];
}
