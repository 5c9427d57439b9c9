// Your images: files from this computer, ranked for a query. It needs no network.

import { call } from "./api.js";
import { comparison } from "./compare.js";
import { busy, button, count, fill, h, problem } from "./dom.js";

const MAX_BYTES = 300 * 2 ** 20; // a browser can't hold much more as one string of base64
const EFFORTS = { balanced: "Balanced", thorough: "Thorough", fast: "Fast" };

// Kept while the user looks at other views.
let files = [];
let lastQuery = "";

export function ownImagesView(root, { info, signal }) {
  const field = { type: "search", required: true, maxlength: info.limits.max_query_length, value: lastQuery };
  const query = h("input", { ...field, "aria-label": "Query", placeholder: "What should they show?" });
  const effort = h("select", { "aria-label": "Effort" }, Object.entries(EFFORTS).map(([value, name]) => h("option", { value }, name)));
  const area = h("div", { class: "stack" });
  const zone = dropZone(() => (files.length && query.value.trim() ? rank() : (fill(area), query.focus())));
  let latest;

  async function rank(event) {
    event?.preventDefault();
    const mine = (latest = Symbol());
    const body = { query: (lastQuery = query.value.trim()), effort: effort.value };
    try {
      fill(area, busy(`Ranking ${count(files.length, "image")}`));
      const items = await readFiles(info.limits);
      const rerank = async () => ({ ranking: await call("v1/rerank", { ...body, documents: items.map((item) => item.document) }, signal) });
      const first = await rerank();
      const view = { query: body.query, items, before: "Your order", readOnly: info.read_only, first, rank: rerank };
      if (mine === latest) fill(area, comparison(view));
    } catch (error) {
      if (mine === latest) fill(area, problem(error));
    }
  }

  const note = "They go only to this server, which keeps none unless you mark one right or wrong.";
  const form = h("form", { class: "query", onsubmit: rank }, query, effort, h("button", { class: "primary" }, "Rank"));
  fill(root, h("div", {}, h("h1", {}, "Rank your own images"), h("p", { class: "muted" }, note)), zone, form, area);
  if (files.length && lastQuery) rank();
}

function dropZone(onChange) {
  const onchange = () => {
    add([...picker.files]);
    picker.value = "";
  };
  const picker = h("input", { type: "file", multiple: true, accept: "image/*", hidden: true, onchange });
  const zone = h("div", {
    class: "drop",
    ondragover: () => zone.classList.add("over"),
    ondragleave: () => zone.classList.remove("over"),
    ondrop: async (event) => {
      zone.classList.remove("over");
      const dropped = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
      add((await Promise.all(dropped.filter(Boolean).map(filesIn))).flat());
    },
  });

  function add(added) {
    files = [...files, ...added.map((file) => ({ file, url: URL.createObjectURL(file) }))];
    draw();
    onChange();
  }

  function clear() {
    for (const { url } of files.splice(0)) URL.revokeObjectURL(url);
    add([]);
  }

  function draw() {
    const text = files.length ? `${count(files.length, "image")} chosen` : "Drop images or a folder here";
    const choose = button(files.length ? "Add more" : "Choose files", () => picker.click());
    zone.classList.toggle("filled", files.length > 0);
    fill(zone, h("strong", {}, text), h("div", { class: "actions" }, choose, files.length > 0 && button("Clear", clear)), picker);
  }

  draw();
  return zone;
}

/** A dropped file, or the images in a dropped folder. */
async function filesIn(entry) {
  if (entry instanceof File) return [entry];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const entries = [];
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await next(); batch.length; batch = await next()) entries.push(...batch);
  const visible = entries.filter(({ name }) => !name.startsWith(".")).sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(visible.map(filesIn))).flat().filter((file) => file.type.startsWith("image/"));
}

async function readFiles(limits) {
  const limit = Math.min(MAX_BYTES, limits.max_call_bytes * 0.7);
  if (!files.length) throw new Error("Add some images first.");
  if (files.reduce((sum, { file }) => sum + file.size, 0) > limit) {
    throw new Error(`These files are over ${Math.floor(limit / 2 ** 20)} MiB. Choose fewer, or use bagrank rerank.`);
  }
  return Promise.all(files.map(async ({ file, url }) => ({ source: file.name, url, document: await dataUri(file) })));
}

function dataUri(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`Can't read ${file.name}. Clear the list and add it again.`));
    reader.readAsDataURL(file);
  });
}
