// A collection's changes, a record's versions, and reverting either. As in the browser of data, the
// place is all in the URL.

import { api, Refusal } from "./api.js";
import { attempt, collectionList } from "./data.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, empty, link, notice, table } from "./parts.js";
import { valueBlock, valueLine } from "./value.js";

const PAGE = 25;
const PREVIEW_BYTES = 4096;
const ACTIONS = { put: ["written", "quiet"], delete: ["deleted", "warning"], expire: ["expired", "quiet"] };
const OUTCOMES = {
  restored: ["ok", "is as it was before"],
  deleted: ["warning", "was made by this user"],
  merged: ["ok", "keeps what others changed later"],
  left: ["quiet", "others have written it since"],
  failed: ["critical"],
};

// What the last button did, for as long as the page stays where that left it.
let last = null; // {hash, part, result, asked}

const lastOf = (part) => (last?.hash === location.hash && last.part === part ? last : null);

const linkFrom = (query, changes) => link("history", { ...query, ...changes });

async function post(part, path, asked, next) {
  const result = await api(path, {}, "POST", asked).catch((error) => ({
    error: error instanceof Refusal ? error.message : "there was no answer, so look before trying again",
  }));
  location.hash = linkFrom(next, { turn: Date.now() });
  last = { hash: location.hash, part, result, asked };
}

const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.target)));
};

const seconds = (typed) => (typed ? new Date(typed).getTime() / 1000 : undefined);
const timeInput = (name, label, value) =>
  h("label", label, h("input", { name, type: "datetime-local", step: 1, required: true, value }));
const localTime = (at) => new Date(at * 1000 - new Date(at * 1000).getTimezoneOffset() * 60000).toISOString().slice(0, 19);
const refused = ({ error }) => notice("warning", format.sentence(error));

function who({ user, account, action }) {
  if (user === null) return h("span.dim", "not known");
  if (user === "") return h("span.dim", action === "expire" ? "–" : "kvgate");
  return [user, account !== user && account !== "anonymous" && h("span.dim", ` through ${account}`)];
}

function pager(query, name, next) {
  const button = (label, to) => h("a.button", { href: linkFrom(query, { [name]: to }) }, label);
  return (query[name] || next) && h("div.pager", query[name] && button("Newest", undefined), next && button("Older", String(next)));
}

// ---- One record ----

function differences(diff) {
  if (diff.error) return refused(diff);
  if (diff.differences.length === 0) return h("p.dim", "Its value is the same as in the version before.");
  const side = (name) => (one) => (name in one ? h("span", { class: name }, valueLine(one[name])) : h("span.dim", "nothing"));
  const columns = [
    ["What changed", (one) => (one.path.length > 0 ? code(one.path.join(".")) : "The whole record"), "key"],
    ["Before", side("before"), "half"],
    ["After", side("after"), "half"],
  ];
  return h("div.differences", table(columns, diff.differences));
}

function versionDetail(version, diff, latest, query) {
  if (version.error) return refused(version);
  const asked = { collection: query.collection, id: query.id, key: query.key, version: String(version.version) };
  const revert = () => post("record", "record/revert", asked, { ...query, version: undefined, at: undefined, before: undefined });
  return [
    h(
      "div.bar",
      h("h2", `As of ${format.date(version.at)}`),
      String(version.version) !== String(latest) && h("div.tools", h("button.primary", { onclick: revert }, "Revert to this version")),
    ),
    differences(diff),
    "value" in version && valueBlock(version.value),
  ];
}

function recordCard({ listed, version, diff }, query) {
  const closed = { id: undefined, key: undefined, version: undefined, at: undefined, before: undefined };
  const close = h("a.button", { href: linkFrom(query, closed) }, "Close");
  if (listed.error) return card("Versions", close, h("div.body", refused(listed)));
  const open = (one) => linkFrom(query, { version: String(one.version), at: undefined });
  const preview = (one) =>
    "value" in one ? valueLine(one.value) : one.action !== "put" ? badge(...ACTIONS[one.action]) : h("span.dim", one.bytes === null ? "not kept" : "open it to see");
  const columns = [
    ["When", (one) => h("a", { href: open(one) }, format.date(one.at))],
    ["By", who],
    ["Value", preview, "preview"],
    ["Comment", (one) => h("span.comment", { title: one.comment }, one.comment), "spare"],
  ];
  const row = (one) => ({ class: String(one.version) === String(version?.version) ? "chosen" : "choosable", onclick: () => (location.hash = open(one)) });
  const travel = submitted(({ at }) => (location.hash = linkFrom(query, { at: seconds(at), version: undefined })));
  const done = lastOf("record")?.result;
  return card(
    h("code.whole", listed.key),
    [h("form", { onsubmit: travel }, timeInput("at", "As of", query.at && localTime(query.at)), h("button", "Read")), close],
    done && h("div.body", done.error ? refused(done) : notice("ok", "It has been reverted.")),
    listed.versions.length > 0 ? h("div", { id: "versions" }, table(columns, listed.versions, row)) : empty("No versions", "Nothing is known of that key."),
    pager(query, "before", listed.next),
    version && h("div.body.detail", { id: "version" }, versionDetail(version, diff, query.before ? null : listed.versions[0]?.version, query)),
  );
}

// ---- A collection ----

function changeList(page, query) {
  if (page.error) return card(code(query.collection), null, h("div.body", refused(page)));
  const open = (one) => linkFrom(query, { id: one.id, key: undefined, version: String(one.version), at: undefined, before: undefined });
  const search = submitted(({ key, user }) => (location.hash = linkFrom({ collection: query.collection, find: query.find }, { key: key || undefined, user: user || undefined })));
  const form = h(
    "form",
    { onsubmit: search },
    h("input", { name: "key", placeholder: "Key", "aria-label": "Key" }),
    h("input", { name: "user", placeholder: "User", "aria-label": "Changes by", value: query.user }),
    h("button", "Show"),
  );
  const columns = [
    ["When", (one) => format.date(one.at)],
    ["By", who],
    ["Key", (one) => h("a", { href: open(one) }, code(one.key)), "key"],
    ["Change", (one) => badge(...ACTIONS[one.action])],
    ["Comment", (one) => one.comment, "preview"],
  ];
  const row = (one) => ({ class: one.id === query.id && String(one.version) === query.version ? "chosen" : "choosable", onclick: () => (location.hash = open(one)) });
  const none = empty("No changes", "They are kept where a route has ", h("code", "history: true"), ".");
  return card(code(query.collection), form, page.changes.length > 0 ? h("div", { id: "changes" }, table(columns, page.changes, row)) : none, pager(query, "after", page.next));
}

// ---- All that one user did ----

function reversal({ result, asked }, query) {
  if (result.error) return h("div.body", refused(result));
  const { restored, deleted, merged, left, failed } = result.totals;
  const changing = restored + deleted + merged;
  const confirm = () => post("user", "records/revert", { ...asked, until: result.until, dry_run: false }, query);
  const summary = [
    result.dry_run ? `This would revert ${format.plural(changing, "record")}.` : `Reverted ${format.plural(changing, "record")}.`,
    left > 0 && ` Others have written ${format.exact(left)} more since, and their work stays.`,
    failed > 0 && ` ${format.exact(failed)} cannot be reverted.`,
    result.denied_collections > 0 && ` You may not write to ${format.plural(result.denied_collections, "more collection")}.`,
  ];
  const columns = [
    ["Collection", (one) => code(one.collection), "key"],
    ["Key", (one) => h("a", { href: link("history", { collection: one.collection, id: one.id }) }, code(one.key)), "key"],
    ["Changes", (one) => format.exact(one.changes), "num"],
    ["Outcome", (one) => [badge(one.outcome, OUTCOMES[one.outcome][0]), h("span.dim", ` ${one.reason ?? OUTCOMES[one.outcome][1]}`)], "preview"],
  ];
  return h(
    "div",
    { id: "reversal" },
    h(
      "div.body",
      notice(failed > 0 ? "warning" : "ok", summary),
      result.dry_run && changing > 0 && h("div", h("button.primary", { onclick: confirm }, `Revert the changes of ${asked.user}`)),
    ),
    result.records.length > 0 && table(columns, result.records),
  );
}

function reversalCard(query) {
  const dryRun = submitted(({ user, since, collections }) => post("user", "records/revert", { user, since: seconds(since), collections }, query));
  const done = lastOf("user");
  const form = h(
    "form.fields",
    { onsubmit: dryRun },
    h("label", "User", h("input", { name: "user", required: true, value: done?.asked.user ?? query.user })),
    timeInput("since", "Since", localTime(done?.asked.since ?? new Date().setHours(0, 0, 0, 0) / 1000)),
    h("label", "In", h("input", { name: "collections", required: true, value: done?.asked.collections ?? query.collection ?? "*" })),
    h("button", "Dry run"),
  );
  return card("Revert a user's changes", "Nothing changes before you have seen the dry run", h("div.body", form), done && reversal(done, query));
}

async function loadRecord({ collection, id, key, before, version, at }) {
  const record = { collection, id, key };
  const listed = await attempt("record/versions", { ...record, before, limit: PAGE, max_value_bytes: PREVIEW_BYTES });
  const wanted = at ? { at } : { version: version ?? listed.versions?.[0]?.version };
  const chosen = (wanted.at ?? wanted.version) !== undefined ? await attempt("record/version", { ...record, ...wanted }) : null;
  return { listed, version: chosen, diff: chosen?.version && (await attempt("record/diff", { ...record, to: chosen.version })) };
}

export const history = {
  title: "History",
  still: true,
  load(query) {
    const { collection, find, more, after, user, id, key } = query;
    return Promise.all([
      api("collections", { containing: find, after: more, limit: 50 }),
      collection && attempt("records/changes", { collection, user, after, limit: PAGE }),
      collection && (id ?? key) !== undefined && loadRecord(query),
    ]);
  },
  render([listed, changes, record], { query }) {
    const none = h("section.card", empty("Choose a collection", "Its changes are kept if its route has ", h("code", "history: true"), "."));
    return h(
      "div.browser",
      collectionList("history", listed, query),
      h("div.stack", record && h("div", { id: "record" }, recordCard(record, query)), h("div", { id: "revert" }, reversalCard(query)), h("div", { id: "listed" }, changes ? changeList(changes, query) : none)),
    );
  },
};
