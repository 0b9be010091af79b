// The pieces that every view is made of. A `tone` is ok, warning, critical, busy or quiet.

import { h } from "./dom.js";

// Strokes on a 24 by 24 grid.
const ICONS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  stores: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  migrations: "M4 8h15l-4-4M20 16H5l4 4",
  replication: "M9 9h11v11H9zM5 15H4V4h11v1",
  activity: "M3 12h4l3-8 4 16 3-8h4",
  clients: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  data: "M4 5h16v14H4zM4 10h16M10 10v9",
  history: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5M12 8v4.5l3 1.5",
  config: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
  ok: "M3 12a9 9 0 1 0 18 0 9 9 0 0 0-18 0M8 12l3 3 5-6",
  warning: "M12 4 2.5 20h19zM12 10v4M12 17v.01",
  critical: "M3 12a9 9 0 1 0 18 0 9 9 0 0 0-18 0M9 9l6 6M15 9l-6 6",
  theme: "M20 14.5A8 8 0 0 1 9.5 4 8 8 0 1 0 20 14.5",
  arrow: "M4 12h16l-5-5M20 12l-5 5",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const link = (view, query = {}) =>
  `#${view}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined))}`;
export const badge = (text, tone = "quiet") => h("span.badge", { class: tone }, text);
export const code = (text) => h("code", { title: text }, text);
export const colour = (protocol) => `var(--${protocol}, var(--accent))`;
export const swatch = (value) => h("i.swatch", { style: { background: value } });

export const card = (title, note, ...body) =>
  h("section.card", h("header", h("h2", title), h("div.note", note)), ...body);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", ...advice));

export const notice = (tone, ...text) =>
  h("div.notice", { class: tone, role: "status" }, icon(tone), h("div", ...text));

export const tile = (label, value, note, tone) =>
  h("div.tile", { class: tone }, h("span", label), h("strong", value), h("small", note));

export const facts = (...pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

export function meter(share, tone = "busy") {
  const full = Math.min(100, Math.max(0, 100 * share || 0));
  const attributes = { class: tone, role: "progressbar", "aria-valuenow": Math.round(full) };
  return h("div.meter", attributes, h("i", { style: { width: `${full}%` } }));
}

// Each column is [heading, cell(row), classes]. `num` aligns right, and `spare` hides when narrow.
export function table(columns, rows, rowAttributes = () => ({})) {
  const head = columns.map(([heading, , classes]) => h("th", { class: classes }, heading));
  const cells = (row) => columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row)));
  const body = rows.map((row) => h("tr", rowAttributes(row), cells(row)));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function toneOf(status, kind, name) {
  return status.problems.find((one) => one.kind === kind && one.name === name)?.severity ?? "ok";
}
