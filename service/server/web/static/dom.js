// Building elements. Strings only ever become text nodes, so nothing from an engine or a user can be markup.

export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replace an element's children. Lists are flattened, and false, null and "" are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

export const busy = (text) => h("p", { class: "busy", role: "status" }, text);

export function problem(error, ...remedies) {
  return h("div", { class: "problem", role: "alert" }, h("p", {}, error.message), remedies);
}

export const notice = (content, ...remedies) => h("div", { class: "problem notice" }, h("div", {}, content), remedies);

let toastTimer;

/** A message that goes by itself, unless it `stays` until its button is pressed. */
export function toast(text, action, stays = false) {
  const element = document.getElementById("toast");
  action?.addEventListener("click", () => fill(element));
  fill(element, h("span", {}, text), action);
  clearTimeout(toastTimer);
  if (!stays) toastTimer = setTimeout(() => element.matches(":focus-within, :hover") || fill(element), 8000);
}

export function showFailure(error) {
  if (error.name !== "AbortError") toast(error.message, button("Close"), true);
}

/** Do a button's work, once at a time, and show its failure. */
export async function attempt(pressed, work) {
  if (pressed.ariaBusy) return;
  pressed.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    showFailure(error);
  }
  pressed.ariaBusy = null;
}

export const action = (label, work, kind) => button(label, (event) => attempt(event.currentTarget, work), kind);

/** A list that shows `step` items at first, and that many more at each press of its button. */
export function paged(list, items, render, step) {
  let shown = 0;
  const more = button("Show more", () => extend()[0].querySelector("a, button")?.focus(), "more");
  function extend() {
    const added = items.slice(shown, shown + step).map((item, offset) => render(item, shown + offset));
    list.append(...added);
    shown += step;
    more.hidden = shown >= items.length;
    return added;
  }
  extend();
  return [list, more];
}

/** A job's stages, each with its bar. Pass `update` the steps as they come. */
export function stages(title, hint) {
  const rows = new Map();
  const list = h("ol", { class: "stages" });
  function update({ stage, done, total }) {
    if (!rows.has(stage)) rows.set(stage, list.appendChild(h("li")));
    const known = total > 0;
    const bar = h("progress", { "aria-label": stage, max: known && total, value: known && done });
    fill(rows.get(stage), h("span", {}, stage), bar, h("span", { class: "muted" }, known && `${done} of ${total}`));
  }
  return { element: h("section", { class: "panel" }, busy(title), list, h("p", { class: "muted" }, hint)), update };
}
