// Filters the changes of the diff page.
"use strict";

const search = document.querySelector("#search");

function showMatches() {
  const matches = searchFor(state.get("q"));
  for (const section of document.querySelectorAll(".changes")) {
    const items = [...section.querySelectorAll(".item")];
    for (const item of items) item.hidden = !matches(item.firstElementChild.textContent);
    section.hidden = items.every((item) => item.hidden);
  }
}

if (search) {
  search.value = state.get("q");
  search.addEventListener("input", () => {
    state.set({ q: search.value });
    showMatches();
  });
  showMatches();
}
