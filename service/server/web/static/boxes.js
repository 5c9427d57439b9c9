// Boxes on an image. A box is [x, y, width, height] in the image's own pixels.

import { imageUrl } from "./api.js";
import { h } from "./dom.js";

const SMALLEST = 5; // on the screen, so that a click draws nothing
const STAGE = 4 / 3; // the shape of .stage

/** The whole image, with `layer` (for the boxes) exactly over it. */
function framed(image, layer) {
  const style = { aspectRatio: `${image.width} / ${image.height}`, width: `${100 * Math.min(1, image.width / image.height / STAGE)}%` };
  const picture = h("img", { loading: "lazy", draggable: "false", alt: image.title, src: imageUrl(image.id) });
  return h("li", { class: "stage" }, h("div", { class: "frame", style }, picture, layer));
}

function place(element, [x, y, width, height], image) {
  const across = (pixels) => `${(100 * pixels) / image.width}%`;
  const down = (pixels) => `${(100 * pixels) / image.height}%`;
  Object.assign(element.style, { left: across(x), top: down(y), width: across(width), height: down(height) });
  return element;
}

export function detections(image, parts) {
  const boxes = parts.map(({ bbox, score }) => place(h("span", { class: "box found" }, h("span", {}, score.toFixed(2))), bbox, image));
  return framed(image, h("div", { class: "layer" }, boxes));
}

/** An image to draw on: by a drag, by two taps or by keyboard. It changes the list `boxes` in place, and then calls `onChange`. */
export function drawable(image, boxes, onChange) {
  const label = `${image.title || "Image"}: press Enter to add a box`;
  const layer = h("div", { class: "layer drawable", tabindex: 0, role: "group", "aria-label": label, onpointerdown, onpointerup, onkeydown });
  const within = (value, limit) => Math.max(0, Math.min(limit, value));
  let draft;

  function show(box) {
    const cross = h("button", { type: "button", tabindex: -1, "aria-label": "Remove the box", onclick: remove }, "✕");
    const about = { tabindex: 0, role: "group", "aria-label": "Box: arrows move it, Shift and arrows resize it, Delete removes it" };
    const element = h("span", { class: "box", ...about, onkeydown: edit }, cross);
    function remove() {
      boxes.splice(boxes.indexOf(box), 1);
      element.remove();
      layer.focus({ preventScroll: true });
      onChange();
    }
    function edit(event) {
      if (event.key === "Delete" || event.key === "Backspace") return remove();
      const [axis, sign] = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -1], ArrowDown: [1, 1] }[event.key] ?? [];
      if (!sign || event.altKey) return;
      event.preventDefault();
      const side = axis ? image.height : image.width;
      const step = (sign * Math.max(image.width, image.height)) / 100;
      if (event.shiftKey) box[axis + 2] = Math.max(4, within(box[axis + 2] + step, side - box[axis]));
      else box[axis] = within(box[axis] + step, side - box[axis + 2]);
      place(element, box, image);
      onChange();
    }
    return layer.appendChild(place(element, box, image));
  }

  function add(box) {
    boxes.push(box);
    show(box).focus({ preventScroll: true });
    onChange();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.target !== layer) return;
    const side = Math.min(image.width, image.height) / 4;
    add([(image.width - side) / 2, (image.height - side) / 2, side, side]);
  }

  function point({ clientX, clientY }) {
    const { x, y, width } = layer.getBoundingClientRect();
    const scale = image.width / width;
    return [within((clientX - x) * scale, image.width), within((clientY - y) * scale, image.height)];
  }

  /** Show a box from this corner. Its `end` takes the event of the other corner, or nothing to give it up. */
  function begin(event) {
    const [left, top] = point(event);
    const spanned = ([x, y]) => [Math.min(x, left), Math.min(y, top), Math.abs(x - left), Math.abs(y - top)];
    const element = layer.appendChild(place(h("span", { class: "box draft" }), [left, top, 0, 0], image));
    draft = {
      move: (moved) => place(element, spanned(point(moved)), image),
      end(last) {
        element.remove();
        draft = layer.onpointermove = layer.onpointercancel = null;
        const box = last && spanned(point(last));
        if (box && (Math.min(box[2], box[3]) * layer.clientWidth) / image.width >= SMALLEST) add(box);
      },
    };
  }

  function onpointerdown(event) {
    if (event.pointerType !== "mouse" || event.button !== 0 || event.target.matches("button")) return;
    draft?.end();
    begin(event);
    layer.setPointerCapture(event.pointerId);
    layer.onpointermove = draft.move;
    layer.onpointercancel = () => draft.end();
  }

  /** A finger or pen that swipes scrolls the page, and its pointer is cancelled. So only a tap ends here. */
  function onpointerup(event) {
    if (draft) draft.end(event);
    else if (event.pointerType !== "mouse" && !event.target.matches("button")) begin(event);
  }

  boxes.forEach(show);
  return framed(image, layer);
}
