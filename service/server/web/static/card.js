// One image of a ranked list.

import { fill, h } from "./dom.js";

/** Returns a function that shows a result and a mark on the card and gives its element. */
export function card(item, onMark) {
  const name = item.title || item.source.split(/[\\/]/).pop() || "Image";
  const badge = h("span", { class: "score" });
  const remark = h("span", { class: "remark" });
  const [right, wrong] = [["right", "✓"], ["wrong", "✕"]].map(([kind, sign]) => {
    const onclick = () => onMark(kind === "right");
    return h("button", { type: "button", class: kind, title: `Mark ${kind}`, "aria-label": `Mark ${kind}: ${name}`, onclick }, sign);
  });
  const image = h("img", { loading: "lazy", decoding: "async", alt: "", src: item.url, onerror: () => image.remove() });
  const picture = h("div", { class: "picture" }, image, badge, remark, onMark && h("span", { class: "marks" }, right, wrong));
  const element = h("li", { class: "card" }, picture, caption(item, name));

  return (result, mark) => {
    element.dataset.index = result.index;
    element.classList.toggle("low", result.score < 0.5);
    fill(badge, result.score.toFixed(2));
    fill(remark, result.error ?? (result.duplicate_of != null && "Duplicate"));
    right.ariaPressed = String(mark === true);
    wrong.ariaPressed = String(mark === false);
    right.disabled = wrong.disabled = Boolean(result.error);
    return element;
  };
}

function caption(item, name) {
  const credit = [item.author, item.licence].filter(Boolean).join(" · ");
  const isWebPage = /^https?:\/\//i.test(item.page ?? "");
  const title = isWebPage ? h("a", { href: item.page, target: "_blank", rel: "noopener noreferrer" }, name) : name;
  return [
    h("p", { class: "caption", dir: "auto", title: name }, title),
    credit && h("p", { class: "caption muted", dir: "auto", title: credit }, credit),
  ];
}
