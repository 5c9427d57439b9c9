// Addresses: #/VIEW/KEYWORD?OPTIONS. One says where you are, and opening it changes nothing on the server.

/** `options` are by name: text or a list of it. Empty ones are left out. */
export function link(view, keyword = "", options = {}) {
  const pairs = Object.entries(options).flatMap(([name, values]) => [values].flat().filter(Boolean).map((value) => [name, value]));
  return `#/${view}${keyword && `/${encodeURIComponent(keyword)}`}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

export function here() {
  const [path, query] = location.hash.split(/\?(.*)/);
  const [, view = "", keyword = ""] = path.split("/");
  const decoded = new URLSearchParams(`k=${keyword.replace(/[+&]/g, encodeURIComponent)}`).get("k"); // which never throws
  return { view, keyword: decoded, options: new URLSearchParams(query) };
}

/** This address with some options changed, and maybe another keyword. */
export function changed(changes, keyword = here().keyword) {
  const { view, options } = here();
  const kept = Object.fromEntries([...options.keys()].map((name) => [name, options.getAll(name)]));
  return link(view, keyword, { ...kept, ...changes });
}

export const reload = () => dispatchEvent(new Event("hashchange"));

export const go = (address) => (location.hash === address ? reload() : (location.hash = address));

/** Note in the browser's history that this place had a category. That outlives a reload, and Back. */
export const markSeen = (address) => history.replaceState({ seen: true }, "", address);

export const wasSeen = () => Boolean(history.state?.seen);
