// Search: a keyword, its sense, the crawl, and then both orders.

import { call, imageUrl, orNull, watch } from "./api.js";
import { comparison } from "./compare.js";
import { busy, button, fill, h, link, problem, stages } from "./dom.js";

const LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl", "pl", "ru", "tr", "ar", "hi", "ja", "ko", "zh"];
const STEPS = [
  ["Search in many languages", "Each page of results is a bag that holds at least some right images."],
  ["Learn what the bags share", "Multiple-instance learning finds the thing that keeps turning up. No labels."],
  ["Correct it with a click", "Mark an image right or wrong, and the model learns from that too."],
];

let language = "en";

export async function searchView(root, context) {
  const { keyword, signal } = context;
  const form = searchForm(keyword);
  if (!keyword) return welcome(root, form, signal);
  const area = h("div", { class: "stack" }, busy("Looking it up"));
  fill(root, h("h1", { class: "unseen" }, `Results for ${keyword}`), form, area);
  const known = await orNull(call("api/category", { keyword }, signal));
  await attempt(area, context, () => (known?.version && known.bags.length ? showResults : findSense)(area, context));
}

function searchForm(keyword) {
  const field = { type: "search", required: true, maxlength: 200, "aria-label": "Keyword", value: keyword };
  const input = h("input", { ...field, placeholder: "leopard, wrist watch, sunflower…" });
  const names = new Intl.DisplayNames("en", { type: "language" });
  const options = LANGUAGES.map((code) => h("option", { value: code, selected: code === language }, names.of(code)));
  const choice = h("select", { "aria-label": "The keyword's language" }, options);
  function onsubmit(event) {
    event.preventDefault();
    language = choice.value;
    const target = link("search", input.value.trim());
    if (location.hash === target) dispatchEvent(new Event("hashchange"));
    else location.hash = target;
  }
  return h("form", { class: "query", role: "search", onsubmit }, input, choice, h("button", { class: "primary" }, "Search"));
}

async function welcome(root, form, signal) {
  const learned = h("p", { class: "chips" });
  const lead = "Type a word. bagrank searches the web, learns what the word looks like from the results, and reorders them.";
  const offline = h("p", { class: "muted" }, "No network? ", h("a", { href: "#/images" }, "Rank your own images"), ".");
  fill(
    root,
    h("section", { class: "hero" }, h("h1", {}, "The right images, first"), h("p", { class: "lead" }, lead), form, learned, offline),
    h("ol", { class: "steps" }, STEPS.map(([title, text]) => h("li", {}, h("h2", {}, title), h("p", {}, text)))),
  );
  form.querySelector("input").focus();
  const entries = (await call("api/categories", null, signal)).filter((entry) => entry.version && entry.category.bags);
  const keywords = entries.slice(0, 8).map((entry) => entry.category.keyword);
  fill(learned, keywords.map((keyword) => h("a", { class: "chip", href: link("search", keyword) }, keyword)));
}

async function attempt(area, { signal }, work) {
  try {
    await work();
  } catch (error) {
    const retry = button("Try again", () => attempt(area, { signal }, work));
    if (!signal.aborted) fill(area, problem(error, retry, h("a", { href: "#/images" }, "Rank your own images instead")));
  }
}

async function findSense(area, context) {
  const { keyword, signal } = context;
  // Without Wikidata the keyword is searched as typed, and the crawl's notes say so.
  const senses = await call("api/senses", { keyword, language }, signal).catch(() => []);
  if (senses.length < 2) return learn(area, context, null);
  const choices = senses.map(({ id, label, description }) => {
    const text = [h("strong", {}, label), h("span", { class: "muted" }, description || id)];
    return button(text, () => attempt(area, context, () => learn(area, context, id)), "sense");
  });
  fill(area, h("h2", {}, `Which “${keyword}” do you mean?`), h("div", { class: "senses" }, choices));
  choices[0].focus();
}

async function learn(area, context, sense) {
  const { keyword, signal } = context;
  const progress = stages(`Learning “${keyword}”`, "You can leave this page: the server carries on.");
  fill(area, progress.element);
  const { notes } = await watch("api/learn", { keyword, language, sense }, progress.update, signal);
  await showResults(area, context, notes);
}

async function showResults(area, context, notes = []) {
  const { keyword, info, signal } = context;
  let stored = await call("api/results", { keyword }, signal);
  const items = stored.images.map((image) => ({ ...image, url: imageUrl(image.id), document: { id: image.id } }));
  const outcome = () => ({ ranking: stored.ranking, marks: items.map((item) => stored.marks[item.id]) });
  async function rank() {
    const fresh = await call("api/results", { keyword }, signal);
    if (fresh.images.some((image, index) => image.id !== items[index]?.id)) dispatchEvent(new Event("hashchange"));
    stored = fresh;
    return outcome();
  }
  const actions = [
    h("a", { class: "button", href: link("categories", keyword) }, "Bags and export"),
    !info.read_only && h("a", { class: "button", href: link("parts", keyword) }, "Find parts"),
  ];
  const noted = h("details", { class: "notes" }, h("summary", {}, "Notes on this crawl"), notes.map((note) => h("p", {}, note)));
  const view = { query: keyword, items, before: "The engines' order", actions, readOnly: info.read_only };
  fill(area, notes.length > 0 && noted, comparison({ ...view, first: outcome(), rank }));
}
