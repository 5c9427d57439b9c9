// Routing. A view is a function of the element to fill and of { keyword, options, info, signal }; leaving it aborts the signal.

import { here } from "./address.js";
import { call } from "./api.js";
import { categoriesView } from "./categories.js";
import { busy, button, fill, h, problem } from "./dom.js";
import { ownImagesView } from "./own.js";
import { partsView } from "./parts.js";
import { searchView } from "./search.js";
import { sensesView } from "./senses.js";

const VIEWS = {
  search: { view: searchView, tab: "search", title: "Search" },
  senses: { view: sensesView, tab: "search", title: "Senses" },
  images: { view: ownImagesView, tab: "images", title: "Your images" },
  categories: { view: categoriesView, tab: "categories", title: "Categories" },
  parts: { view: partsView, tab: "categories", title: "Parts" },
};

const main = document.querySelector("main");
let leaving;

async function route() {
  leaving?.abort();
  document.querySelector("#toast:has(button)")?.replaceChildren(); // its button belongs to the view that is left
  const { signal } = (leaving = new AbortController());
  const { view: name, keyword, options } = here();
  const { view, tab, title } = Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.search;
  for (const anchor of document.querySelectorAll("nav a")) anchor.ariaCurrent = anchor.dataset.tab === tab ? "page" : null;
  const root = h("div", { class: "view" }, busy("Loading"));
  const focused = document.activeElement.id;
  try {
    const info = await call("api/info", null, signal);
    document.title = `${keyword || title} · bagrank`;
    document.getElementById("mode").hidden = !info.read_only;
    fill(main, root).focus({ preventScroll: true });
    scrollTo(0, 0);
    await view(root, { keyword, options, info, signal });
    if (focused && document.activeElement === main) document.getElementById(focused)?.focus();
  } catch (error) {
    if (signal.aborted) return;
    for (const waiting of root.querySelectorAll(".busy, .panel:has(> .stages)")) waiting.remove();
    fill(main, root);
    root.append(problem(error, button("Try again", route)));
  }
}

// A file dropped beside the target would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("hashchange", route);
route();
