// The browser of collections and records. Its place is all in the URL, so it can be linked to.

import { api, Refusal } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { card, code, colour, empty, facts, link, notice, swatch, table } from "./parts.js";
import { valueBlock, valueLine } from "./value.js";

const PAGE = 25;
const PREVIEW_BYTES = 4096;

// A refusal of one part is shown in its place.
export const attempt = (path, query) =>
  api(path, query).catch((error) => (error instanceof Refusal ? { error: error.message } : Promise.reject(error)));

const linkFrom = (query, changes) => link("data", { ...query, ...changes });

export function collectionList(view, { collections, next }, query) {
  const narrow = (event) => location.replace(link(view, { ...query, find: event.target.value || undefined, more: undefined }));
  const item = (one) =>
    h(
      "a",
      { href: link(view, { find: query.find, more: query.more, collection: one.name }), "aria-current": one.name === query.collection && "true" },
      h("span.named", swatch(colour(one.name.split("/")[0])), code(one.name)),
      h("small", `${one.records === null ? "size unknown" : `${format.plural(one.records, "record")} · ${format.bytes(one.bytes)}`} · ${one.store}${one.history ? " · history" : ""}`),
    );
  return h(
    "section.card.collections",
    h("input", { id: "find", type: "search", placeholder: "Filter collections", "aria-label": "Filter collections", value: query.find, oninput: narrow }),
    h("div.list", collections.map(item)),
    collections.length === 0 && h("p.dim", query.find ? "None has that in its name." : "None yet, that this user may read."),
    pager(view, query, "more", next),
  );
}

function pager(view, query, name, next) {
  const button = (label, to) => h("a.button", { href: link(view, { ...query, [name]: to, id: undefined, key: undefined }) }, label);
  return (query[name] || next) && h("div.pager", query[name] && button("First", undefined), next && button("Next", next));
}

function recordCard(record, hasHistory, query) {
  const close = h("a.button", { href: linkFrom(query, { id: undefined, key: undefined }) }, "Close");
  if (record.error) return card("Record", close, h("div.body", notice("warning", format.sentence(record.error))));
  const header = facts(
    ["Written", format.date(record.version / 1e6)],
    ["Generation", format.exact(record.generation)],
    ["Expires", record.expires_at === null ? "never" : format.date(record.expires_at)],
    ["Stored size", format.bytes(record.bytes)],
  );
  const versions = hasHistory && h("a.button", { href: link("history", { collection: query.collection, id: record.id }) }, "Versions");
  return card(h("code.whole", record.key), [versions, close], h("div.body", { id: "record" }, header, valueBlock(record.value)));
}

function recordList(page, help, query) {
  if (page.error) return card(code(query.collection), null, h("div.body", notice("warning", format.sentence(page.error))));
  const open = (record) => linkFrom(query, { id: record.id, key: undefined });
  const look = (event) => {
    event.preventDefault();
    location.hash = linkFrom(query, { key: event.target.elements.key.value, id: undefined });
  };
  const search = h("form", { onsubmit: look }, h("input", { name: "key", placeholder: `Key: ${help ?? "as it is listed"}`, "aria-label": "Key" }), h("button", "Get"));
  const columns = [
    ["Key", (record) => h("a", { href: open(record) }, code(record.key)), "key"],
    ["Value", (record) => ("value" in record ? valueLine(record.value) : h("span.dim", "open it to see")), "preview"],
    ["Size", (record) => format.bytes(record.bytes), "num spare"],
  ];
  const row = (record) => ({ class: record.id === query.id ? "chosen" : "choosable", onclick: () => (location.hash = open(record)) });
  const rows = page.records.length > 0 ? table(columns, page.records, row) : empty("No records", query.after ? "That was the last of them." : "The collection is empty.");
  return card(code(query.collection), search, rows, pager("data", query, "after", page.next));
}

export const data = {
  title: "Data",
  still: true,
  load({ collection, find, more, after, id, key }) {
    return Promise.all([
      api("collections", { containing: find, after: more, limit: 50 }),
      collection && attempt("records", { collection, after, limit: PAGE, max_value_bytes: PREVIEW_BYTES }),
      collection && (id ?? key) !== undefined && attempt("record", { collection, id, key }),
    ]);
  },
  render([listed, page, record], { query }) {
    const chosen = listed.collections.find((one) => one.name === query.collection);
    const none = h("section.card", empty("Choose a collection", "Its records are read through the engine, with your grants."));
    return h(
      "div.browser",
      collectionList("data", listed, query),
      h("div.stack", record && recordCard(record, chosen?.history, query), page ? recordList(page, chosen?.key_help, query) : none),
    );
  },
};
