// Filters the changes of the diff page, and keeps its counts in step.
"use strict";

const box = document.querySelector("#search");
const operators = new Set(all(".item").map((item) => item.dataset.op.toLowerCase()));
const textOf = (item) => [item.firstElementChild.textContent, ...all("dd", item).flatMap((dd) => [dd.dataset.status, dd.textContent])].join("\n");

function showMatches() {
  const query = state.get("q");
  const hits = new Set(search(all(".item"), query, textOf, (word) => operators.has(word)));
  for (const section of all(".changes")) {
    const items = all(".item", section);
    for (const item of items) item.hidden = !hits.has(item);
    const [found, total] = [items.filter((item) => !item.hidden).length, Number(section.dataset.total)];
    section.hidden = !found && items.length === total;
    for (const label of all(`[data-count=${section.id}]`)) label.textContent = query.trim() ? `${number(found)} of ${number(total)}` : number(total);
  }
  Object.assign(document.querySelector("#no-hit"), { hidden: hits.size > 0, textContent: `“${query}” is in no listed change.` });
  place.markDrawn();
}

function showAddress() {
  box.value = state.get("q");
  showMatches();
}

if (box) {
  box.title = SEARCH_HELP;
  box.addEventListener("input", () => {
    state.set({ q: box.value });
    showMatches();
  });
  // After the browser has put back what it remembers of the box.
  for (const event of ["pageshow", "popstate"]) addEventListener(event, () => setTimeout(showAddress));
  showAddress();
}
place.restore(() => state.get("q") && !location.hash && document.querySelector("#changes")?.scrollIntoView());
