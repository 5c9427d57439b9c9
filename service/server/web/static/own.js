// Your images: files from this computer, ranked for a query. It needs no network.

import { changed, go, link } from "./address.js";
import { call, download } from "./api.js";
import { comparison } from "./compare.js";
import { action, busy, count, fill, h, notice } from "./dom.js";
import { dropZone, files } from "./files.js";
import { refinements, refineBar } from "./refine.js";

const EFFORTS = { balanced: "Balanced", thorough: "Thorough", fast: "Fast" };

let typed = { address: null }; // so that adding files does not empty the field

export async function ownImagesView(root, context) {
  const { keyword: query, options, info, signal } = context;
  document.querySelector("nav [data-tab=images]").href = location.hash;
  const effort = Object.hasOwn(EFFORTS, options.get("effort")) ? options.get("effort") : "balanced";
  const note = "They go only to this server, which keeps none unless you mark one right or wrong.";
  const form = queryForm(query, effort, info);
  fill(root, h("div", {}, h("h1", {}, "Rank your own images"), h("p", { class: "muted" }, note)), dropZone(info.limits), form);
  if (!query) return files.length && form.querySelector("input").focus();
  if (!files.length) return root.append(notice(`Add the images to rank for “${query}”. Their marks will show again.`));

  const items = [...files];
  const byKey = (key) => items.find((item) => item.key === key);
  for (const key of options.getAll("like")) if (!byKey(key)) options.delete("like", key); // a file that was cleared
  const area = h("div", { class: "stack" }, busy(`Ranking ${count(items.length, "image")}`));
  const scope = h("p", { class: "muted scope" });
  root.append(refineBar(options, (key) => byKey(key).url), scope, area);
  const { like, ...refined } = refinements(options);
  const body = { query, effort, ...refined, like: like.map((key) => byKey(key).document), documents: items.map((item) => item.document) };
  async function rank() {
    const outcome = await call("api/own/ranking", body, signal);
    if (!info.read_only) fill(scope, whereMarksGo(query, outcome.keyword));
    return outcome;
  }
  const actions = (results) => takeAway(query, items, results);
  fill(area, comparison({ query, items, before: "Your order", actions, first: await rank(), rank }, context));
}

function queryForm(query, effort, { limits }) {
  const value = typed.address === location.hash ? typed.text : query;
  const oninput = () => (typed = { address: location.hash, text: input.value });
  const field = { type: "search", required: true, pattern: ".*\\S.*", maxlength: limits.max_query_length, value, oninput };
  const input = h("input", { ...field, "aria-label": "Query", placeholder: "What should they show?" });
  const efforts = Object.entries(EFFORTS).map(([value, name]) => h("option", { value, selected: value === effort }, name));
  const choice = h("select", { "aria-label": "Effort" }, efforts);
  function onsubmit(event) {
    event.preventDefault();
    typed = { address: null };
    go(changed({ effort: choice.value !== "balanced" && choice.value }, input.value.trim()));
  }
  return h("form", { class: "query", onsubmit }, input, choice, h("button", { class: "primary" }, "Rank"));
}

function whereMarksGo(query, keyword) {
  const category = keyword ? ["the category ", h("a", { href: link("categories", keyword) }, keyword)] : `a new category “${query}”`;
  return ["A mark stores its image in ", category, ", and changes that ranking for everyone who uses this server."];
}

function takeAway(query, items, results) {
  const rows = results.map(({ index, score, match, error }) => ({ name: items[index].source, score, match, error }));
  const matches = results.filter(({ match }) => match).map(({ index }) => ({ name: items[index].name, document: items[index].document }));
  return [
    matches.length > 0 && action(`Save ${count(matches.length, "match", "matches")} as ZIP`, () => download("api/own/files", { files: matches }, `${query}.zip`)),
    action("Save the list", () => download("api/own/list", { files: rows }, `${query}.csv`)),
  ];
}
