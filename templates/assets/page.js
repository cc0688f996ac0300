// A page that is drawn from its address: its controls, its notices and its lists.
"use strict";

const main = document.querySelector("main");
history.scrollRestoration = "manual"; // the browser would try before there is anything to scroll

const notice = (...text) => h("p.notice", { role: "status" }, text);
const empty = (...text) => h("div.card.empty", { role: "status" }, text);
const term = (word, label = word) => h("span.tag", { title: index.terms[word] }, label);
const heading = (text, id) => h("h2.section", { id }, text);

const CHOICES = {
  backend: index.backends,
  against: index.backends,
  suite: Object.keys(index.suites),
  variant: Object.keys(index.variants),
  status: Object.keys(index.filters),
  op: index.operators.map((op) => op.name),
  dtype: [...index.dtypes, "other"],
};
const NOUNS = { against: "backend", op: "operator", by: "view", show: "filter", only: "filter" };

/** Why there is no result at all for the picked backend, suite and variant, if that is so. */
function neverRan() {
  if (pickedSheets().length) return null;
  const ran = pickedSheets({ suite: "", variant: "" }).map((position) => index.sheets[position]);
  const links = ran.map((sheet) => h("a.chip", { href: `?${state.query(scopeOf(sheet))}` }, scopeName(sheet)));
  const scope = scopeName(scopeOfAddress()).replace("all suites", "any suite");
  return empty(h("p", null, `${state.get("backend")} has not run ${scope}. It has run:`), h("p.chips", null, links));
}

function partialNotice(sheets = pickedSheets()) {
  const reasons = unique(sheets.map((sheet) => index.sheets[sheet]).filter((sheet) => sheet.partial).map((sheet) => `${sheet.backend} (${sheet.partial})`));
  return reasons.length > 0 && notice(`Partial results, not a whole suite: ${reasons.join(", ")}.`);
}

class Page {
  notices = h("div");
  body = h("div.content");
  draws = 0;

  /** `names` are what the address may hold besides the scope, and `choices` the values of those with a fixed set. */
  constructor(content, names, choices = {}) {
    this.content = content;
    this.choices = { ...CHOICES, ...choices };
    main.append(this.notices);
    for (const [name, value] of new URLSearchParams(location.search)) {
      const meant = this.choices[name]?.find((choice) => choice.toLowerCase() === value.toLowerCase());
      if (![...SCOPE, ...names].includes(name)) {
        this.notices.append(notice(`This page knows no “${name}”, so that part of the link is ignored.`));
        state.set({ [name]: "" });
      } else if (meant && !this.choices[name].includes(value)) {
        this.notices.append(notice(`No ${NOUNS[name] ?? name} is named “${value}”, so this shows ${meant}.`));
        state.set({ [name]: meant });
      }
    }
    const fitting = pickedSheets().map((sheet) => index.sheets[sheet]);
    if (!state.get("backend")) state.set({ backend: (fitting.find((sheet) => !sheet.partial) ?? fitting[0] ?? index.sheets[0]).backend });
  }

  /** Nothing is shown in place of what a link asked for. */
  unknownChoice() {
    const name = Object.keys(this.choices).find((key) => state.get(key) && !this.choices[key].includes(state.get(key)));
    if (!name) return null;
    const way = (value) => h("a.chip", { href: `?${state.query({ [name]: value })}` }, value);
    const ways = name === "op" ? h("a", { href: link("matrix") }, "See all operators") : this.choices[name].map(way);
    return [notice(`This site has no ${NOUNS[name] ?? name} named “${state.get(name)}”.`), h("p.chips", null, ways)];
  }

  async start(parts, arrive) {
    main.append(...parts.filter(Boolean));
    await this.draw();
    await place.restore(arrive);
  }

  async draw() {
    const draw = ++this.draws;
    this.showAddress();
    // Content that is at hand comes before any timer. Otherwise the old must not stay under the new name.
    const waiting = setTimeout(() => this.show([h("div.card.empty.loading", { role: "status" }, "Loading…")]));
    const parts = this.unknownChoice() ?? (await this.content().catch((error) => [notice(error.message)]));
    clearTimeout(waiting);
    if (draw !== this.draws) return;
    this.show(parts);
    place.markDrawn();
  }

  show(parts) {
    this.body.replaceChildren(...parts.flat(Infinity).filter(Boolean));
  }

  showAddress() {
    for (const select of all("select")) select.value = state.get(select.name) || select.options[0].value;
    for (const tab of all(".tabs a")) tab.search = state.query({ by: tab.dataset.by }, [...SCOPE, "q", "status", "show", "only"]);
    for (const page of all("nav a:not(:first-child)")) page.search = state.query({}, SCOPE);
  }

  change(changes) {
    state.set(changes);
    place.lengths = {};
    this.notices.replaceChildren();
    return this.draw();
  }

  select(name, label, choices) {
    const change = (event) => this.change({ [name]: event.target.value });
    const options = choices.map(([value, text]) => h("option", { value }, text));
    return h("label.field", null, h("span", null, label), h("select", { name, change }, options));
  }

  search(hint) {
    const input = (event) => this.change({ q: event.target.value });
    const box = h("input", { id: "search", type: "search", placeholder: hint, title: SEARCH_HELP, value: state.get("q"), autocomplete: "off", input });
    return h("label.field.wide", null, h("span", null, "Search ", h("kbd", null, "/")), box);
  }

  tabs(choices, current) {
    const tab = ([by, label]) => h("a", { href: "?", "data-by": by, "aria-current": by === current && "page" }, label);
    return h("div.tabs", null, Object.entries(choices).map(tab));
  }

  backendControl() {
    return this.select("backend", "Backend", index.backends.map((name) => [name, name]));
  }

  /** For "suite" or "variant". Hidden where the site has only one. */
  scopeControl(name, withAll = true) {
    const choices = Object.entries(index[`${name}s`]);
    const label = name[0].toUpperCase() + name.slice(1);
    return (choices.length > 1 || !withAll) && this.select(name, label, [...(withAll ? [["", `all ${name}s`]] : []), ...choices]);
  }

  scopeControls() {
    return [this.backendControl(), this.scopeControl("suite"), this.scopeControl("variant")];
  }

  statusControl(isOffered = () => true) {
    const offered = Object.entries(index.filters).filter(([name]) => isOffered(name) || name === state.get("status"));
    return this.select("status", "Status", [["", "any status"], ...offered.map(([name, [label]]) => [name, label])]);
  }

  /** A button for each filter that only a link can set. `filters` holds [label, ...names in the address]. */
  filterChips(filters) {
    const chip = ([label, ...names]) => {
      const click = async () => {
        await this.change(Object.fromEntries(names.map((name) => [name, ""])));
        document.querySelector("#search").focus({ preventScroll: true });
      };
      return h("button.chip.filter", { type: "button", "aria-label": `Remove the filter: ${label}`, click }, label);
    };
    return filters.filter(([, name]) => state.get(name)).map(chip);
  }
}

/** A list that starts short, since a page with thousands of rows opens slowly. */
function pagedList(name, items, element, { size = 50, parent = h("div.list") } = {}) {
  const more = h("button.more", { type: "button", click });
  function extend(length) {
    parent.append(...items.slice(parent.children.length, length).map(element));
    place.lengths[name] = length;
    more.hidden = length >= items.length;
    more.textContent = `Show more (${number(Math.max(0, items.length - length))} left)`;
  }
  function click() {
    const first = parent.children.length;
    extend(first + 500);
    const added = parent.children[first];
    (added.matches("a") ? added : added.querySelector("a, summary")).focus();
  }
  extend(place.lengths[name] ?? size);
  return h("div", null, parent, more);
}
