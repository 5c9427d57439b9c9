// What Search and Categories say of a category's state, each with its way on.

import { link, wasSeen } from "./address.js";
import { plain } from "./api.js";
import { action, count, h, notice } from "./dom.js";
import { learn } from "./senses.js";

export function missing(keyword, ...actions) {
  const text = wasSeen() ? `“${keyword}” was deleted.` : `This server has no category “${keyword}”.`;
  return notice(text, actions, h("a", { href: link("categories") }, "See the categories"));
}

/** For a category that lacks its results or its model. */
export function unfinished(category, trained, { read_only }, pages) {
  if (category.negative || (trained && category.bags)) return null;
  const text = trained ? "It has no stored search results." : "It has no model yet: its search was interrupted, or its images were only stored.";
  return notice(text, !read_only && action(trained ? "Search the web" : "Resume the search", () => learn({ keyword: category.keyword, pages })));
}

/** What the last crawl did not get. */
export function shortfall(keyword, crawl, { read_only }) {
  const lost = crawl.failed.reduce((sum, failure) => sum + failure.count, 0);
  const engines = Object.entries(crawl.engines).map(([name, error]) => h("p", {}, h("strong", {}, `The engine ${name} failed: `), plain(error)));
  const reasons = crawl.failed.map(({ reason, count }) => `${count} ${reason.replaceAll("_", " ")}`).join(", ");
  const headline = h("summary", {}, h("strong", {}, `${lost} of ${count(crawl.results, "result")} could not be downloaded: `), reasons);
  const examples = crawl.failed.map(({ example }) => h("li", {}, `Such as ${plain(example)}`));
  const downloads = lost > 0 && h("details", {}, headline, h("ul", { class: "muted" }, examples));
  const again = !read_only && action("Ask again", () => learn({ keyword, pages: crawl.pages }));
  return (lost > 0 || engines.length > 0) && notice([engines, downloads], again);
}

export const warnings = (texts) => texts.map((text) => notice(plain(text)));
