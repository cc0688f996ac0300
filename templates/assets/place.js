// Keeps the reader's place through Back and reload: scrolling, focus, open rows and the lengths of lists.
"use strict";

const place = {
  // A page is drawn alike each time from its address, so an element is known by its position.
  controls: () => all("main :is(a, button, input, select, summary, [tabindex])"),

  get key() {
    if (!history.state?.visit) history.replaceState({ visit: String(Math.random()) }, "");
    return `opcheck-${history.state.visit}`;
  },

  save() {
    if (!place.isReady) return;
    const places = (selector, test) => all(selector).flatMap((element, position) => (test(element) ? [position] : []));
    stored("sessionStorage", place.key, JSON.stringify({
      scroll: scrollY,
      scrollers: all(".scroller").map((element) => [element.scrollLeft, element.scrollTop]),
      open: places("details", (element) => element.open),
      focus: place.controls().indexOf(document.activeElement),
      lengths: place.lengths,
    }));
  },

  /** Call once the page is drawn. `arrive` runs in its stead if the reader has not been here. */
  async restore(arrive) {
    const { saved } = place;
    if (saved) {
      const rows = all("details");
      rows.forEach((row, position) => (row.open = saved.open.includes(position)));
      await Promise.all(rows.filter((row) => row.open).map((row) => row.fill?.()));
      place.controls()[saved.focus]?.focus({ preventScroll: true });
      all(".scroller").forEach((element, position) => element.scrollTo(...(saved.scrollers[position] ?? [0, 0])));
      scrollTo(0, saved.scroll);
    } else {
      arrive?.();
    }
    place.isReady = true;
    place.markDrawn();
  },

  /** Tells a program that drives the page which address it shows. */
  markDrawn() {
    if (place.isReady) document.documentElement.dataset.drawn = location.search;
  },
};

place.saved = JSON.parse(stored("sessionStorage", place.key));
place.lengths = place.saved?.lengths ?? {};
addEventListener("pagehide", place.save);
// A browser may have moved on to the next entry of its history, or dropped the focus, before `pagehide`.
addEventListener("beforeunload", () => {
  place.save();
  removeEventListener("pagehide", place.save);
});
