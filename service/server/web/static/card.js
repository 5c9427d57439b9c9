// One image of a ranked list.

import { fill, h } from "./dom.js";

/**
 * Returns a function that shows a result and a mark on the card and gives its element.
 * `item.otherUrl` resolves to a picture for a file that the browser can't show.
 */
export function card(item, { onMark, onLike } = {}) {
  const name = item.title || item.source.split(/[\\/]/).pop() || "Image";
  const badge = h("span", { class: "score" });
  const remark = h("span", { class: "remark" });
  const region = h("span", { class: "box found" });
  const control = (kind, title, sign, onclick) => h("button", { type: "button", class: kind, title, "aria-label": `${title}: ${name}`, onclick }, sign);
  const like = control("like", "More like this", "≈", onLike);
  const right = control("right", "Mark right", "✓", (event) => onMark(true, event));
  const wrong = control("wrong", "Mark wrong", "✕", (event) => onMark(false, event));
  const onload = () => frame.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
  async function onerror() {
    const other = await item.otherUrl?.();
    if (other && other !== image.src) image.src = other;
    else image.remove();
  }
  const image = h("img", { loading: "lazy", decoding: "async", alt: "", src: item.url, onload, onerror });
  const frame = h("div", { class: "whole" }, image, region);
  const picture = h("div", { class: "picture" }, frame, badge, remark, onLike && like, onMark && h("span", { class: "marks" }, right, wrong));
  const element = h("li", { class: "card" }, picture, caption(item, name));

  return (result, mark) => {
    element.dataset.index = result.index;
    element.classList.toggle("low", result.match === false);
    fill(badge, result.score.toFixed(2));
    fill(remark, result.error ?? (result.duplicate_of != null && "Duplicate")).title = result.error ?? "";
    region.hidden = !result.region;
    const [left, top, width, height] = (result.region ?? []).map((share) => `${100 * share}%`);
    if (result.region) Object.assign(region.style, { left, top, width, height });
    right.ariaPressed = String(mark === true);
    wrong.ariaPressed = String(mark === false);
    like.disabled = right.disabled = wrong.disabled = Boolean(result.error);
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
