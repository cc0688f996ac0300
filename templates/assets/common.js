// What every page needs: the theme, state kept in the address, keys, and a builder of elements.
"use strict";

const opcheck = { data: {}, build: document.currentScript.dataset.build };

const state = {
  get: (name) => new URLSearchParams(location.search).get(name) ?? "",
  query(changes, keep = null) {
    const pairs = [...new URLSearchParams(location.search)].filter(([name]) => !keep || keep.includes(name));
    const merged = Object.entries({ ...Object.fromEntries(pairs), ...changes });
    return String(new URLSearchParams(merged.filter(([, value]) => value !== "" && value != null)));
  },
  set(changes) {
    const url = new URL(location);
    url.search = state.query(changes);
    history.replaceState(history.state, "", url);
  },
};

/** An element. Children that are strings become text nodes, so results can never turn into markup. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isDrawn = tag.startsWith("svg:");
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const number = new Intl.NumberFormat("en-US").format;
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const unique = (values) => [...new Set(values)];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];

/** Reads from a storage, after writing if given a value. Where it is switched off, nothing outlives the page. */
function stored(storage, key, value) {
  try {
    if (value) window[storage].setItem(key, value);
    return window[storage].getItem(key);
  } catch {
    return value ?? null;
  }
}

document.documentElement.style.colorScheme = stored("localStorage", "opcheck-theme") ?? "";

document.addEventListener("click", async ({ target }) => {
  if (target.matches("#theme")) {
    const root = document.documentElement.style;
    const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.colorScheme = stored("localStorage", "opcheck-theme", dark ? "light" : "dark");
  } else if (target.matches(".copy")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    const copied = await navigator.clipboard?.writeText(target.previousElementSibling.textContent).then(() => true, () => false);
    target.textContent = copied ? "Copied" : "Selected";
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input") && document.querySelector("#search")) {
    event.preventDefault();
    document.querySelector("#search").focus();
    document.querySelector("#search").select();
  }
});
