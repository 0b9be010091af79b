import { api } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, colour, empty, link, meter, swatch, table } from "./parts.js";

const MOST_ROWS = 12;

const collection = ({ collection }) =>
  h("a.named", { href: link("data", { collection }) }, swatch(colour(collection.split("/")[0])), code(collection));

function hotKey({ collection, key, id }) {
  if (key === null) return h("span.dim", "hidden from this user");
  return id === null ? code(key) : h("a", { href: link("data", { collection, id }) }, code(key));
}

function hotKeys(keys) {
  if (keys.length === 0) return empty("No recent operations", "The most used keys of the last minute appear here.");
  const columns = [
    ["Key", hotKey, "wide"],
    ["Collection", collection, "wide"],
    ["Share", (one) => h("div.progress", meter(one.share / keys[0].share), h("b", format.percent(one.share))), "share"],
    ["Writes", (one) => format.percent(one.write_share), "num spare"],
  ];
  return table(columns, keys.slice(0, MOST_ROWS));
}

function what(op) {
  const size = op.rows !== undefined ? format.plural(op.rows, "row") : op.writes !== undefined && format.plural(op.writes, "write");
  const notes = [op.edit, size, op.batch > 1 && `in a batch of ${op.batch}`].filter(Boolean);
  return [op.operation, h("span.dim.spare", notes.map((note) => ` · ${note}`))];
}

const SLOW = [
  ["When", (op) => format.clock(op.at), "spare"],
  ["Took", (op) => h("b", format.latency(op.seconds)), "num"],
  ["Operation", what],
  ["Collection", collection, "wide"],
  ["Key", (op) => op.key !== null && code(op.key), "wide spare"],
  ["Client", (op) => h("span", { title: op.user }, op.client), "spare"],
  ["Outcome", (op) => badge(op.outcome.replaceAll("_", " "), op.outcome === "ok" ? "quiet" : "warning"), "spare"],
];

const UNSUPPORTED = [
  ["Protocol", (one) => h("span.named", swatch(colour(one.protocol)), format.protocol(one.protocol))],
  ["Refused with", (one) => one.message, "wrap"],
  ["Times", (one) => format.exact(one.count), "num"],
  ["Last", (one) => format.clock(one.last_at), "spare"],
  ["From", (one) => one.last_client, "spare"],
];

export const activity = {
  title: "Activity",
  load: () => Promise.all([api("hot-keys"), api("slow"), api("unsupported")]),
  render: ([keys, slow, unsupported]) => [
    card("Hot keys", "sampled, over about a minute", hotKeys(keys)),
    card(
      "Slow operations",
      "newest first",
      slow.length > 0 ? table(SLOW, slow) : empty("Nothing has been slow", "Operations that take longer than ", code("admin.slow"), " appear here."),
    ),
    card(
      "Unsupported requests",
      "features that clients asked for, and kvgate lacks",
      unsupported.length > 0 ? table(UNSUPPORTED, unsupported) : empty("Nothing has been refused", "No client has asked for a feature that is not implemented."),
    ),
  ],
};
