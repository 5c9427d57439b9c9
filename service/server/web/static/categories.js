// The categories, and one category's bags with the weight that the model gives each image.

import { call, imageUrl, send } from "./api.js";
import { button, count, fill, h, link, paged, toast } from "./dom.js";

export const categoriesView = (root, context) => (context.keyword ? showOne : showAll)(root, context);

const role = ({ category, version }) => (version ? `Model version ${version}` : category.negative ? "Negatives" : "Not trained");
const size = (category) => `${count(category.images, "image")} in ${count(category.bags, "bag")}`;

async function showAll(root, { signal }) {
  const entries = await call("api/categories", null, signal);
  const area = h("div", { class: "stack" });
  const filter = h("input", { type: "search", "aria-label": "Filter", placeholder: "Filter", oninput: draw });
  function draw() {
    const wanted = entries.filter((entry) => entry.category.keyword.toLowerCase().includes(filter.value.trim().toLowerCase()));
    fill(area, wanted.length ? paged(h("ul", { class: "tiles" }), wanted, tile, 120) : h("p", { class: "muted" }, "None matches."));
  }
  draw();
  const none = h("p", { class: "panel" }, "Nothing here yet. ", h("a", { href: "#/search" }, "Search for a word"), " to make the first.");
  fill(root, h("div", { class: "heading" }, h("h1", {}, "Categories"), entries.length > 0 && filter), entries.length ? area : none);
}

function tile(entry) {
  const { category } = entry;
  const about = [
    h("h2", { dir: "auto" }, category.keyword),
    category.sense && h("p", { class: "caption" }, category.sense.description),
    category.bags > 0 && h("p", { class: "muted" }, size(category)),
    h("span", { class: entry.version ? "tag good" : "tag" }, role(entry)),
  ];
  return h("li", {}, h("a", { class: "tile", href: link("categories", category.keyword) }, about));
}

async function showOne(root, { keyword, info, signal }) {
  const entry = await call("api/category", { keyword }, signal);
  const { category, bags, weights, marks } = entry;
  const ranked = entry.version && bags.length > 0;
  const actions = [
    ranked && h("a", { class: "button primary", href: link("search", keyword) }, "See the ranking"),
    ranked && button("Export as ZIP", (event) => download(event.currentTarget, keyword)),
    ranked && !info.read_only && h("a", { class: "button", href: link("parts", keyword) }, "Find parts"),
    !info.read_only && button("Delete", () => remove(category.keyword), "danger"),
  ];
  const facts = [category.sense?.description, bags.length > 0 && size(category), role(entry)].filter(Boolean).join(" · ");
  const title = h("div", {}, h("h1", { dir: "auto" }, category.keyword), h("p", { class: "muted" }, facts));
  const terms = category.translations.map(({ language, text }) => h("span", { class: "chip" }, h("b", {}, language), " ", text));
  const crawl = h("a", { href: link("search", keyword) }, "Search for it");
  const legend = "A bag is one page of results. The bar under an image is its weight there: how much of the bag the model takes it to be.";
  fill(
    root,
    h("div", { class: "heading" }, title, h("div", { class: "actions" }, actions)),
    terms.length > 0 && h("p", { class: "chips" }, terms),
    ranked && h("p", { class: "muted" }, legend),
    paged(h("div", { class: "stack" }), bags, (bag) => bagPanel(bag, weights), 12),
    bags.length === 0 && h("p", { class: "muted" }, "It has no stored search results.", !info.read_only && [" ", crawl, " to add some."]),
    [true, false].map((right) => marksPanel(marks, right)),
  );
}

const thumbnail = (id) => h("div", { class: "picture" }, h("img", { loading: "lazy", alt: "", src: imageUrl(id) }));

function marksPanel(marks, right) {
  const ids = Object.keys(marks).filter((id) => marks[id] === right);
  const facts = h("span", { class: "muted" }, count(ids.length, "image"));
  const head = h("div", { class: "heading" }, h("h2", {}, `Marked ${right ? "right" : "wrong"}`), facts);
  const grid = paged(h("ol", { class: "grid small" }), ids, (id) => h("li", { class: "card" }, thumbnail(id)), 100);
  return ids.length > 0 && h("section", { class: "panel marked" }, head, grid);
}

function bagPanel(bag, weights) {
  const weight = (id) => weights[id] ?? 0;
  const total = bag.ids.reduce((sum, id) => sum + weight(id), 0);
  const ids = bag.ids.toSorted((a, b) => weight(b) - weight(a));
  function instance(id) {
    const bar = h("meter", { "aria-label": "Weight", max: weight(ids[0]), value: weight(id) });
    const share = h("span", {}, `${((100 * weight(id)) / total).toFixed(1)}%`);
    return h("li", { class: weight(id) < weight(ids[0]) / 5 ? "card low" : "card" }, thumbnail(id), total > 0 && h("p", { class: "weight" }, bar, share));
  }
  const facts = [bag.engine, bag.language, `page ${bag.page}`, count(ids.length, "image")].filter(Boolean).join(" · ");
  const head = h("div", { class: "heading" }, h("h2", { dir: "auto" }, bag.term), h("span", { class: "muted" }, facts));
  return h("section", { class: "panel bag" }, head, paged(h("ol", { class: "grid small" }), ids, instance, 100));
}

async function download(pressed, keyword) {
  pressed.ariaBusy = "true";
  try {
    const href = URL.createObjectURL(await (await send("api/export", { keyword })).blob());
    h("a", { href, download: `${keyword}.zip` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast(error.message);
  }
  pressed.ariaBusy = null;
}

async function remove(keyword) {
  if (!confirm(`Delete “${keyword}” with its models and images? This can't be undone.`)) return;
  try {
    await call("api/delete", { keyword });
    toast(`Deleted “${keyword}”.`);
    location.hash = "#/categories";
  } catch (error) {
    toast(error.message);
  }
}
