// Grids of cells: drawing them, their legend, and moving in them with the keys.
"use strict";

const LEGEND = {
  pass: "all pass",
  fail: "wrong answer",
  slight: "wrong in the last digits",
  crash: "crash or timeout",
  error: "error",
  "unsupported.partly": "some pass",
  unsupported: "unsupported",
  disputed: "disputed",
  untested: "untested",
  "pass.self-only": "self-only",
  absent: "not in the spec",
};

/** A link to exactly the cases that it counts. `href` makes its address from the filter on evidence. */
function cell({ counts, kinds = [] }, name, href, text) {
  const isSelfOnly = kinds[0] === SELF_ONLY;
  const isPartly = counts.passed > 0 && counts.look === "unsupported";
  const words = `${name}: ${counts.words || "untested"}${isSelfOnly ? "; self-only, so not scored" : ""}`;
  const look = `a.cell.s-${counts.look}${isPartly ? ".partly" : ""}${isSelfOnly ? ".self-only" : ""}`;
  return h(look, { href: href({ evidence: kinds.join() }), "aria-label": words }, text ?? (counts.total > 0 && counts.figure));
}

const absentCell = (name, span, why = "not in the spec") => h("td.absent", { colspan: span, "aria-label": `${name}: ${why}` });

function legend() {
  const key = ([look, label]) => h("li", null, h(`span.cell.s-${look}`, { "aria-hidden": "true" }), label);
  return h("ul.legend", null, Object.entries(LEGEND).map(key));
}

/** A grid is one stop for Tab. The line below it spells out the cell under the focus or the pointer. */
function grid(head, rows, look) {
  const readout = h("p.readout", null, "Point at a cell, or move with the arrow keys, for its counts. Each cell opens its cases.");
  const table = h(`table.grid${look}`, null, h("thead", null, h("tr", null, head)), h("tbody", null, rows));
  const scroller = h("div.scroller", { tabindex: -1 }, table);
  const stopsOf = (row) => [...row.cells].flatMap((td) => (td.querySelector("a") ? all("a", td) : td.ariaLabel ? [td] : []));
  const stops = rows.flatMap(stopsOf);
  stops.forEach((stop, position) => (stop.tabIndex = position ? -1 : 0));
  let [current] = stops;
  let column = null; // kept through moves up and down, so that a wide cell does not shift it

  const tell = ({ target }) => (readout.textContent = target.closest("[aria-label]")?.ariaLabel ?? readout.textContent);
  const startOf = (td) => sum([...td.parentElement.cells].slice(0, td.cellIndex).map((before) => before.colSpan));
  const moveTo = (stop) => {
    stop.focus({ preventScroll: true });
    uncover(stop, scroller);
  };
  table.addEventListener("pointerover", tell);
  table.addEventListener("focusin", (event) => {
    [current.tabIndex, event.target.tabIndex, current, column] = [-1, 0, event.target, null];
    tell(event);
    if (current.matches(":focus-visible")) uncover(current, scroller);
  });
  table.addEventListener("keydown", (event) => {
    const row = current.closest("tr");
    const own = stopsOf(row).filter((stop) => stop.offsetParent);
    const across = { ArrowLeft: own.indexOf(current) - 1, ArrowRight: own.indexOf(current) + 1, Home: 0, End: own.length - 1 }[event.key];
    const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 }[event.key];
    if ((across ?? down) === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (!down) return moveTo(own[across] ?? current);
    const kept = column ?? startOf(current.closest("td, th"));
    const filled = rows.filter((tr) => !tr.matches(".domain"));
    const next = filled[Math.max(0, Math.min(filled.length - 1, filled.indexOf(row) + down))];
    const visible = stopsOf(next).filter((stop) => stop.offsetParent);
    const td = visible.map((stop) => stop.closest("td, th")).findLast((candidate) => startOf(candidate) <= kept);
    moveTo(td.querySelector("a") ?? td);
    column = kept;
  });
  return [scroller, readout, legend()];
}

/** Scrolls a cell out from under the headers that stay in place. */
function uncover(stop, scroller) {
  const side = stop.closest("th") ? 0 : stop.closest("tr").cells[0].offsetWidth;
  scroller.style.scrollPadding = `${scroller.querySelector("thead").offsetHeight + 4}px 4px 4px ${side + 4}px`;
  stop.scrollIntoView({ block: "nearest", inline: "nearest" });
}
