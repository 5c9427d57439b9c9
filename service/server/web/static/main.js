// Routing. A view is a function of the element to fill and of { keyword, info, signal }; leaving it aborts the signal.

import { call, send } from "./api.js";
import { categoriesView } from "./categories.js";
import { button, fill, h, problem } from "./dom.js";
import { ownImagesView } from "./own.js";
import { partsView } from "./parts.js";
import { searchView } from "./search.js";

const VIEWS = {
  search: { view: searchView, tab: "search", title: "Search" },
  images: { view: ownImagesView, tab: "images", title: "Your images" },
  categories: { view: categoriesView, tab: "categories", title: "Categories" },
  parts: { view: partsView, tab: "categories", title: "Parts" },
};

const main = document.querySelector("main");
let leaving;

async function route() {
  leaving?.abort();
  document.querySelector("#toast:has(button)")?.replaceChildren(); // its Undo belongs to the view that is left
  const { signal } = (leaving = new AbortController());
  const [, name, argument = ""] = location.hash.split("/");
  const { view, tab, title } = Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.search;
  for (const anchor of document.querySelectorAll("nav a")) anchor.ariaCurrent = anchor.hash === `#/${tab}` ? "page" : null;
  const root = h("div", { class: "view" });
  try {
    const keyword = decodeURIComponent(argument);
    const info = await call("v1/info", null, signal);
    document.title = `${keyword || title} · bagrank`;
    document.getElementById("mode").hidden = !info.read_only;
    fill(main, root).focus({ preventScroll: true });
    scrollTo(0, 0);
    await view(root, { keyword, info, signal });
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) askForKey();
    else fill(main, problem(error, button("Try again", route)));
  }
}

function askForKey() {
  const key = h("input", { type: "password", required: true, "aria-label": "API key", placeholder: "API key" });
  const answer = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await send("api/session", {}, { headers: { Authorization: `Bearer ${key.value.trim()}` } });
      route();
    } catch (error) {
      fill(answer, problem(error.status === 401 ? new Error("That is not this server's key.") : error));
    }
  }
  const form = h("form", { class: "query", onsubmit }, key, h("button", { class: "primary" }, "Open"));
  fill(main, h("section", { class: "hero" }, h("h1", {}, "This server needs its API key"), form, answer));
  key.focus();
}

// A file dropped beside the target would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
addEventListener("hashchange", route);
route();
