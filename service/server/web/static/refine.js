// Refining a ranking: "not", "more like this" and the switches. They are options of the address.

import { changed, go } from "./address.js";
import { h } from "./dom.js";

const SWITCHES = { regions: "Best region", diverse: "Varied first", untrained: "Without the model" };

/** As the server takes them. `like` has the keys of items. */
export const refinements = (options) => ({
  exclude: options.getAll("not"),
  like: options.getAll("like"),
  regions: options.has("regions"),
  diverse: options.has("diverse"),
  use_model: !options.has("untrained"),
});

export const moreLike = (key, options) => go(changed({ like: [...new Set([...options.getAll("like"), key])] }));

/** `urlOf` gives an item's picture by its key. */
export function refineBar(options, urlOf) {
  const words = h("input", { id: "not", required: true, pattern: ".*\\S.*", "aria-label": "What they should not show", placeholder: "Not… (toy, drawing)" });
  function onsubmit(event) {
    event.preventDefault();
    go(changed({ not: [...new Set([...options.getAll("not"), words.value.trim()])] }));
  }
  const removable = (name, label, content) =>
    options.getAll(name).map((value) => {
      const href = changed({ [name]: options.getAll(name).filter((other) => other !== value) });
      return h("a", { class: "chip chosen", href, "aria-label": `Remove: ${label(value)}` }, label(value), content?.(value), "✕");
    });
  const switches = Object.entries(SWITCHES).map(([name, label]) => {
    const onchange = (event) => go(changed({ [name]: event.target.checked && "1" }));
    return h("label", {}, h("input", { id: name, type: "checkbox", checked: options.has(name), onchange }), label);
  });
  return h(
    "div",
    { class: "chips refine" },
    h("form", { onsubmit }, words, h("button", {}, "Leave out")),
    removable("not", (value) => `not ${value} `),
    removable("like", () => "like ", (key) => h("img", { alt: "", src: urlOf(key) })),
    switches,
  );
}
