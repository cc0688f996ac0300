// Turns what was typed into a test of texts.
"use strict";

const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const DTYPE_WORD = /^(b?float|u?int|complex)\d+$/i;

function termPattern(term) {
  // With or without a space after each comma, so that [2, 2] is [2,2].
  const spelt = (text) => escaped(text).replace(/,\s*/g, ",\\s*");
  const quoted = term.match(/^"(.+)"$/);
  if (quoted) return `(?<![\\w.])${spelt(quoted[1])}(?!\\w)`;
  if (DTYPE_WORD.test(term)) return `(?<![a-z])${term}(?![a-z\\d])`; // int8 is not uint8
  if (/^\w+=/.test(term)) return `(?<!\\w)${spelt(term)}${/\d$/.test(term) ? "(?!\\.?\\d)" : ""}`; // axis=1 is not axis=10
  return spelt(term.replace(/^"/, ""));
}

/**
 * The items whose text holds every word of the query. A comma outside brackets and quotes separates alternatives,
 * and so does a space between words that `isName` takes, since no item has two names.
 */
function search(items, query, textOf, isName = () => false) {
  const terms = query.replace(/[“”]/g, '"').match(/"[^"]*"?|(?:\[[^\]]*\]?|\([^)]*\)?|[^\s,])+|,/g) ?? [];
  const words = terms.filter((term) => term !== ",");
  if (!words.length) return items;
  const named = (term) => isName(term.replaceAll('"', "").toLowerCase());
  const keep = (test) => items.filter((item) => test(textOf(item)));
  if (words.length < terms.length && !words.every((word) => named(word) || DTYPE_WORD.test(word))) {
    const pasted = new RegExp(escaped(query.trim()).replace(/\s+/g, "\\s+"), "i"); // a message, commas and all
    const hits = keep((text) => pasted.test(text));
    if (hits.length) return hits;
  }
  const choices = [[]];
  for (const term of terms) term === "," ? choices.push([]) : choices.at(-1).push(term);
  const patterns = choices.filter((own) => own.length).map((own) => {
    const names = own.filter(named).map(termPattern).join("|");
    return [names, ...own.filter((term) => !named(term)).map(termPattern)].map((source) => new RegExp(source, "i"));
  });
  return keep((text) => patterns.some((own) => own.every((pattern) => pattern.test(text))));
}

const SEARCH_HELP = 'Words narrow the search, a comma separates alternatives, and "quotes" ask for a whole word.';
