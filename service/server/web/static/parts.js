// Parts: draw boxes on a keyword's top images, train a detector, watch its rounds and see what it finds.

import { call, watch } from "./api.js";
import { detections, drawable } from "./boxes.js";
import { busy, button, count, fill, h, link, paged, problem, stages } from "./dom.js";

const PAGE = 12;
const drawings = new Map(); // boxes by keyword and image id, kept while the user looks at other views

export async function partsView(root, { keyword, info, signal }) {
  fill(root, busy("Finding the top images"));
  const stored = await call("api/results", { keyword }, signal);
  const images = stored.ranking.results.filter((result) => result.score >= 0.5).map((result) => stored.images[result.index]);
  if (!drawings.has(keyword)) drawings.set(keyword, {});
  const boxes = drawings.get(keyword);
  const area = h("div", { class: "stack" });
  const name = h("input", { required: true, maxlength: 100, "aria-label": "The part's name", placeholder: "Its name: eye, wheel…" });
  const submit = h("button", { class: "primary" });
  const again = () => button("Back to the boxes", draw);

  function tally() {
    const drawn = Object.values(boxes).flat().length;
    fill(submit, drawn ? `Train on ${count(drawn, "box", "boxes")}` : "Train").disabled = !drawn;
  }

  function draw() {
    const advice = "Drag a box around each instance of the part, on five to ten images. By keyboard: Enter adds a box, the arrows move it, Shift and the arrows resize it.";
    const existing = info.detectors.map((detector) => button(detector, () => showDetections(detector), "chip"));
    fill(
      area,
      !info.read_only && [h("p", { class: "muted" }, advice), h("form", { class: "query sticky", onsubmit: train }, name, submit)],
      existing.length > 0 && h("p", { class: "chips" }, "See what a trained detector finds:", existing),
      images.length === 0 && h("p", { class: "panel" }, "No stored image scores 0.5 or more, so there is nothing to draw on."),
      !info.read_only && paged(h("ol", { class: "grid large" }), images, (image) => drawable(image, (boxes[image.id] ??= []), tally), PAGE),
    );
    tally();
  }

  async function train(event) {
    event.preventDefault();
    const progress = stages(`Training “${name.value}”`, "Each round adds the surest finds in the other images, and trains again.");
    const rounds = h("ol", { class: "rounds" });
    const onStep = (step) => (step.picture ? rounds.append(round(step)) : progress.update(step));
    fill(area, progress.element, rounds);
    scrollTo(0, 0);
    try {
      const detector = await watch("api/train-detector", { name: name.value, keyword, boxes }, onStep, signal);
      info.detectors = [...new Set([...info.detectors, detector.name])];
      await showDetections(detector.name, h("h2", {}, "What it learned from"), rounds);
    } catch (error) {
      fill(area, problem(error, again()));
    }
  }

  async function showDetections(detector, ...after) {
    const list = h("ol", { class: "grid large detections" });
    const status = h("div");
    const more = button("Show more", extend, "more");
    // Images without drawn boxes come first: they are the test.
    const waiting = images.toSorted((a, b) => Boolean(boxes[a.id]?.length) - Boolean(boxes[b.id]?.length));
    async function extend() {
      const next = waiting.splice(0, PAGE);
      more.hidden = true;
      fill(status, busy("Detecting"));
      try {
        const { results } = await call("v1/detect", { detector, documents: next.map(({ id }) => ({ id })) }, signal);
        list.append(...next.map((image, index) => detections(image, results[index].parts)));
        fill(status);
        more.hidden = waiting.length === 0;
      } catch (error) {
        fill(status, problem(error));
      }
    }
    fill(area, h("div", { class: "heading" }, h("h2", {}, `What “${detector}” finds`), again()), list, status, more, after);
    await extend();
  }

  const back = h("a", { class: "button", href: link("search", keyword) }, "See the ranking");
  fill(root, h("div", { class: "heading" }, h("h1", {}, `Parts of “${keyword}”`), back), area);
  draw();
}

function round({ stage, done, total, picture }) {
  const facts = h("span", { class: "muted" }, done === total ? count(total, "part") : `${done} added, ${total} in all`);
  const montage = done > 0 && h("img", { alt: `The parts of: ${stage}`, src: `data:image/png;base64,${picture}` });
  return h("li", { class: "panel" }, h("div", { class: "heading" }, h("h2", {}, stage), facts), montage);
}
