// The given order beside ours, with feedback.

import { call } from "./api.js";
import { card } from "./card.js";
import { button, count, fill, h, toast } from "./dom.js";

const PAGE = 48;
const METHODS = {
  model: (ranking) => `trained model, version ${ranking.model_version}`,
  guided: (ranking) => `learned from this list; the text model read ${count(ranking.reads, "image")}`,
  consensus: () => "most typical first; the query was not used",
};

/**
 * `items` are in the given order. `first`, and what `rank()` resolves to, is { ranking, marks }, where `marks`
 * has true, false or undefined for each item. Without `marks`, only the marks made here are shown.
 */
export function comparison({ query, items, before, actions, readOnly, first, rank }) {
  let { ranking, marks = [] } = first;
  let shown = PAGE;
  const summary = h("p", { class: "summary", role: "status" });
  const given = column(before, "given", (index) => card(items[index]));
  const ours = column("bagrank's order", "ours", (index) => card(items[index], !readOnly && ((right) => mark(index, right))));
  const more = button("Show more", () => draw((shown += PAGE)), "more");
  const columns = h("div", { class: "columns", "data-side": "ours" }, given.element, ours.element);
  let teaching = Promise.resolve();

  function draw() {
    const results = ranking.results.map((result) => ({ ...result, score: result.score ?? result.relevance_score }));
    const matches = results.filter((result) => result.score >= 0.5).length;
    const headline = ranking.calibrated ? `${matches} of ${count(items.length, "image")} match` : count(items.length, "image");
    fill(summary, h("strong", {}, headline), h("span", { class: "muted" }, METHODS[ranking.method](ranking)));
    given.show(results.toSorted((a, b) => a.index - b.index).slice(0, shown), marks);
    ours.show(results.slice(0, shown), marks);
    more.hidden = shown >= items.length;
  }

  async function refresh() {
    ({ ranking, marks = marks } = await rank());
    draw();
  }

  /** One change at a time, in the order of the clicks. */
  function enqueue(change) {
    teaching = teaching.then(async () => {
      columns.ariaBusy = "true";
      await change().catch((error) => error.name === "AbortError" || toast(error.message));
      columns.ariaBusy = null;
    });
  }

  function mark(index, right) {
    enqueue(async () => {
      const earlier = marks[index];
      if (earlier === right) return; // a double click makes one version
      toast("Learning from your mark");
      const others = ranking.method === "model" ? [] : items.filter((_, other) => other !== index);
      const body = { query, [right ? "right" : "wrong"]: [items[index].document], others: others.map((item) => item.document) };
      const { version, parent } = await call("api/feedback", body);
      marks[index] = right;
      await refresh();
      async function undo() {
        await call("api/rollback", { keyword: query, version });
        marks[index] = earlier;
        await refresh();
      }
      toast(`Marked ${right ? "right" : "wrong"}. The model is now version ${version}.`, parent && button("Undo", () => enqueue(undo)));
    });
  }

  draw();
  const head = h("div", { class: "heading" }, summary, h("div", { class: "actions" }, actions));
  return h("div", { class: "stack" }, head, sideSwitch(columns, before), columns, more);
}

/** A narrow window has room for one order at a time. */
function sideSwitch(columns, before) {
  const buttons = [["given", before], ["ours", "bagrank's order"]].map(([side, label]) => {
    const choice = button(label, () => {
      columns.dataset.side = side;
      for (const other of buttons) other.ariaPressed = String(other === choice);
    });
    choice.ariaPressed = String(side === "ours");
    return choice;
  });
  return h("div", { class: "switch" }, buttons);
}

function column(title, side, makeCard) {
  const cards = new Map();
  const list = h("ol", { class: "grid", onkeydown: moveFocus });

  function show(results, marks) {
    const places = new Map([...list.children].map((element) => [element, element.getBoundingClientRect()]));
    const focused = [...list.querySelectorAll("button")].indexOf(document.activeElement);
    const elements = results.map((result) => {
      if (!cards.has(result.index)) cards.set(result.index, makeCard(result.index));
      return cards.get(result.index)(result, marks[result.index]);
    });
    fill(list, elements);
    list.querySelectorAll("button")[focused]?.focus({ preventScroll: true }); // the same place, for the next image
    if (!matchMedia("(prefers-reduced-motion: reduce)").matches) glide(elements, places);
  }

  return { element: h("section", { class: side, "aria-label": title }, h("h2", {}, title), list), show };
}

function glide(elements, places) {
  const moves = elements.filter((element) => places.has(element)).map((element) => [element, element.getBoundingClientRect()]);
  for (const [element, now] of moves) {
    const then = places.get(element);
    const from = `translate(${then.x - now.x}px, ${then.y - now.y}px)`;
    element.animate({ transform: [from, "none"] }, { duration: 450, easing: "ease-in-out" });
  }
}

/** The arrow keys go to the same button of a neighbouring card. */
function moveFocus(event) {
  const list = event.currentTarget;
  const across = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (!step || event.altKey || !event.target.matches("button")) return;
  event.preventDefault();
  const buttons = [...list.querySelectorAll(`button.${event.target.className}`)];
  buttons[buttons.indexOf(event.target) + step]?.focus();
}
