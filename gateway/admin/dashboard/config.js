import { api } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { card, code, notice } from "./parts.js";

let outcome = null; // Of the last reload from this page.

function scalar(text) {
  if (text === "(hidden)") return h("span.hidden", "hidden");
  return h("span.string", /^[\w/.$(][^#,]*$/.test(text) && !text.includes("*") ? text : JSON.stringify(text));
}

// The lines of a value as YAML, each a list of pieces.
function lines(value) {
  const isScalar = (one) => one === null || typeof one === "string";
  const indent = (rest) => rest.map((line) => ["  ", line]);
  if (isScalar(value)) return [[value !== null && scalar(value)]];
  if (Object.keys(value).length === 0) return [[Array.isArray(value) ? "[]" : "{}"]];
  if (Array.isArray(value)) return value.map(lines).flatMap(([first, ...rest]) => [["- ", first], ...indent(rest)]);
  return Object.entries(value).flatMap(([key, member]) => {
    const name = [h("span.name", key.includes("*") ? JSON.stringify(key) : key), ":"];
    const inline = isScalar(member) || Object.keys(member).length === 0;
    return inline ? [[name, " ", lines(member)]] : [name, ...indent(lines(member))];
  });
}

export const config = {
  title: "Configuration",
  load: () => api("config"),
  render({ file, loaded_at, config }, { status, refresh }) {
    async function reload() {
      outcome = await api("reload", {}, "POST").then(
        () => ["ok", "Reloaded."],
        (error) => ["critical", format.sentence(error.message)],
      );
      refresh();
    }
    const stale = status.problems.find((one) => one.kind === "configuration");
    const said = outcome ?? (stale && [stale.severity, format.sentence(stale.message)]);
    return [
      h("div.notices", said && notice(...said)),
      card(
        code(file),
        [`in force since ${format.date(loaded_at)}`, status.disk && h("button", { onclick: reload }, "Reload")],
        h("pre.value.plain", lines(config).map((line) => [line, "\n"])),
      ),
    ];
  },
  leave: () => (outcome = null),
};
