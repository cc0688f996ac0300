// What every page needs: the theme, state kept in the URL, keys, and a builder of elements.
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
    history.replaceState(null, "", url);
  },
};

/** An element. Children that are strings become text nodes, so results can never turn into markup. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** A test that text holds every word of the query. A comma separates alternatives. */
function searchFor(query) {
  const choices = query.toLowerCase().split(",").map((choice) => choice.split(/\s+/).filter(Boolean));
  const wanted = choices.filter((words) => words.length);
  return (text) => !wanted.length || wanted.some((words) => words.every((word) => text.toLowerCase().includes(word)));
}

function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("opcheck-theme", choice);
    return localStorage.getItem("opcheck-theme");
  } catch {
    return choice; // storage is switched off, so the choice lasts for this page
  }
}

document.documentElement.style.colorScheme = storedTheme() ?? "";

document.addEventListener("click", async ({ target }) => {
  if (target.matches("#theme")) {
    const root = document.documentElement.style;
    const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.colorScheme = storedTheme(dark ? "light" : "dark");
  } else if (target.matches(".copy")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    const copied = await navigator.clipboard?.writeText(target.previousElementSibling.textContent).then(() => true, () => false);
    target.textContent = copied ? "Copied" : "Selected";
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input") && document.querySelector("#search")) {
    event.preventDefault();
    document.querySelector("#search").select();
  }
});
