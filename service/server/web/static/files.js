// The files of Your images. They stay in this tab while the user looks at other views.

import { reload } from "./address.js";
import { fetchBlob } from "./api.js";
import { button, count, h, notice } from "./dom.js";

const MAX_BYTES = 300 * 2 ** 20; // a browser can't hold much more as one string of base64
const MAY_BE_AN_IMAGE = /^(image\/|application\/octet-stream$|$)/; // a browser knows a file's type only by its name

export const files = [];
let leftOut = []; // of those added last, each with its reason
let clearings = 0;
let converting = Promise.resolve();

export function dropZone(limits) {
  const onchange = () => add([...picker.files].map((file) => ({ file, path: file.name })), limits);
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  async function ondrop(event) {
    zone.classList.remove("over");
    const dropped = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry() ?? item.getAsFile()).filter(Boolean);
    add((await Promise.all(dropped.map(filesIn))).flat(), limits);
  }
  const hover = { ondragover: () => zone.classList.add("over"), ondragleave: () => zone.classList.remove("over") };
  const text = files.length ? `${count(files.length, "image")} chosen` : "Drop images or a folder here";
  const actions = [button(files.length ? "Add more" : "Choose files", () => picker.click()), files.length > 0 && button("Clear", clear)];
  const zone = h("div", { class: files.length ? "drop filled" : "drop", ...hover, ondrop }, h("strong", {}, text), h("div", { class: "actions" }, actions), picker);
  const reasons = Object.entries(Object.groupBy(leftOut, ({ reason }) => reason)).map(([reason, some]) => {
    const names = some.slice(0, 3).map(({ path }) => path).join(", ");
    return h("p", {}, `${count(some.length, "file")} left out, ${reason}: ${names}${some.length > 3 ? "…" : ""}`);
  });
  return [zone, reasons.length > 0 && notice(reasons)];
}

function clear() {
  for (const { url } of files.splice(0)) URL.revokeObjectURL(url);
  leftOut = [];
  clearings += 1;
  reload();
}

async function add(added, limits) {
  const before = clearings;
  const room = Math.min(MAX_BYTES, limits.max_call_bytes * 0.7);
  const mib = (bytes) => `${Math.floor(bytes / 2 ** 20)} MiB`;
  let bytes = files.reduce((sum, { size }) => sum + size, 0);
  function unfit(file) {
    if (!file) return "as they can't be read";
    if (!MAY_BE_AN_IMAGE.test(file.type)) return "as not images";
    if (file.size > limits.max_image_bytes) return `as over ${mib(limits.max_image_bytes)}`;
    if (bytes + file.size > room || files.length >= limits.max_images) return `as a list holds ${mib(room)} and ${count(limits.max_images, "image")} at most`;
  }
  leftOut = [];
  for (const { file, path } of added) {
    const document = unfit(file) ? null : await dataUri(file);
    if (clearings !== before) return;
    const isKnown = document && files.some((known) => known.name === file.name && known.document === document);
    if (isKnown || !document) leftOut.push({ path, reason: isKnown ? "as already chosen" : (unfit(file) ?? unfit(null)) });
    else {
      files.push(item(file, path, document));
      bytes += file.size;
    }
  }
  reload();
}

function item(file, source, document) {
  const url = URL.createObjectURL(file);
  let converted;
  const convert = () => fetchBlob("api/own/thumbnail", { document }).then(URL.createObjectURL, () => null);
  const otherUrl = () => (converted ??= converting = converting.then(convert));
  return { key: url.split("/").pop(), name: file.name, size: file.size, source, url, otherUrl, document };
}

/** A dropped file, or the files of a dropped folder that are not hidden. `file` is null for what can't be read. */
async function filesIn(entry) {
  if (entry instanceof File) return [{ file: entry, path: entry.name }];
  const path = entry.fullPath.slice(1);
  try {
    if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), path }];
    const reader = entry.createReader();
    const entries = [];
    const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    for (let batch = await next(); batch.length; batch = await next()) entries.push(...batch);
    const visible = entries.filter(({ name }) => !name.startsWith(".")).sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    return (await Promise.all(visible.map(filesIn))).flat();
  } catch {
    return [{ file: null, path }];
  }
}

function dataUri(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(`data:;base64,${reader.result.split(",")[1] ?? ""}`);
    reader.onerror = () => resolve(null);
    reader.readAsDataURL(file);
  });
}
