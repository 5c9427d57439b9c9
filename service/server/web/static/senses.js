// The senses of a word, and starting a crawl for one.

import { go, link } from "./address.js";
import { call } from "./api.js";
import { action, busy, count, fill, h } from "./dom.js";

/** Start the crawl, and go to where it can be watched. */
export async function learn({ keyword, language, sense, pages }) {
  await call("api/learn", { keyword, language, sense, pages });
  go(link("search", keyword, { language, sense }));
}

export async function sensesView(root, { keyword, options, signal }) {
  const language = options.get("language") ?? "en";
  const area = h("div", { class: "senses" }, busy("Asking Wikidata"));
  fill(root, h("h1", {}, `Which “${keyword}” do you mean?`), area);
  const senses = await call("api/senses", { keyword, language }, signal);
  const choices = senses.map(({ sense, category }) => {
    const stored = category?.bags > 0;
    const tag = stored && h("span", { class: "tag good" }, `${count(category.images, "image")} stored`);
    const text = [h("strong", {}, sense.label, " ", tag), h("span", { class: "muted" }, sense.description || sense.id)];
    return action(text, () => (stored ? go(link("search", category.keyword)) : learn({ keyword, language, sense: sense.id })), "sense");
  });
  const advice = "Each sense has its own images, marks and model. If yours is not here, ";
  fill(area, choices, h("p", { class: "muted" }, advice, h("a", { href: link("search") }, "search with more words"), "."));
  choices[0]?.focus();
}
