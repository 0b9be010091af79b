// The picture of protocols, routes and stores. Rows have a fixed height and columns a fixed share of
// the width, so the lines can be laid out without measuring the page.

import { h } from "./dom.js";
import * as format from "./format.js";
import { colour, link, swatch, toneOf } from "./parts.js";

const ROW = 68;
const COLUMN = 24; // Per cent of the width.
const LEFTS = [0, 38, 76];
const MOST_ROWS = 10;

// The busiest, in their own order.
function fewest(items) {
  const busiest = items.toSorted((a, b) => b.traffic.total - a.traffic.total).slice(0, MOST_ROWS);
  return items.filter((item) => busiest.includes(item));
}

function node(column, y, { href, title, note, traffic, tone, mark }) {
  const style = { left: `${LEFTS[column]}%`, top: `${y}px`, width: `${COLUMN}%` };
  const speed = h("b", { class: traffic.operations < 0.05 && "dim" }, format.rate(traffic.operations), h("small", "/s"));
  return h(
    "a.node",
    { href, style, class: tone, title },
    h("div", mark, h("span", title), speed),
    h("div.dim", h("span", note), traffic.p99_seconds !== null && h("small", `p99 ${format.latency(traffic.p99_seconds)}`)),
  );
}

function line(column, from, to, { operations, failures, stroke, moving }, total) {
  const [start, end] = [LEFTS[column] + COLUMN, LEFTS[column + 1]];
  const middle = (start + end) / 2;
  const d = `M${start} ${from}C${middle} ${from} ${middle} ${to} ${end} ${to}`;
  if (moving) return h("path.moving", { d });
  if (operations < 0.05) return h("path.idle", { d });
  const style = { stroke: failures > 0.05 ? "var(--critical)" : stroke };
  const width = 3 + 17 * Math.sqrt(operations / total);
  return [h("path.band", { d, style: { ...style, "stroke-width": width } }), h("path.dots", { d, style })];
}

function sum(flows) {
  const of = (name) => flows.reduce((total, flow) => total + flow[name], 0);
  return { operations: of("operations"), failures: of("failures") };
}

export function flowPicture(status, migrations) {
  const routes = fewest(status.routes);
  // A store stands level with its routes, so that few lines cross.
  const level = ({ name }) => {
    const rows = routes.flatMap((route, row) => (route.store === name ? [row] : []));
    return rows.length > 0 ? rows.reduce((a, b) => a + b) / rows.length : routes.length;
  };
  const stores = fewest(status.stores.filter((one) => !one.part_of)).sort((a, b) => level(a) - level(b));
  const { protocols } = status;
  const height = ROW * Math.max(protocols.length, routes.length, stores.length);
  const y = (items, item) => (height - ROW * items.length) / 2 + ROW * (items.indexOf(item) + 0.5);
  const total = Math.max(status.traffic.operations, 1);
  const migrationOf = (route) => migrations.find((one) => one.match === route.match && one.phase !== "done");

  const lines = routes.map((route) => {
    const flows = status.flows.filter((flow) => flow.route === route.match);
    const ins = protocols.filter((one) => route.protocols.includes(one.name)).map((one) => {
      const traffic = sum(flows.filter((flow) => flow.protocol === one.name));
      return line(0, y(protocols, one), y(routes, route), { ...traffic, stroke: colour(one.name) }, total);
    });
    const migration = migrations.find((one) => one.match === route.match);
    const outs = stores.map((store) => {
      const traffic = sum(flows.filter((flow) => flow.store === store.name));
      const switched = ["switched", "done"].includes(migration?.phase);
      const answers = store.name === (switched ? migration.to : route.store);
      const moving = !answers && migrationOf(route) && [migration.from, migration.to].includes(store.name);
      const spec = { ...traffic, moving, stroke: "var(--accent)" };
      return (answers || moving || traffic.operations > 0.05) && line(1, y(routes, route), y(stores, store), spec, total);
    });
    return [ins, outs];
  });

  const nodes = [
    protocols.map((one) => {
      const listeners = status.listeners.filter((listener) => listener.protocol === one.name);
      const clients = listeners.reduce((all, listener) => all + listener.connections, 0);
      return node(0, y(protocols, one), {
        href: link("clients"),
        title: format.protocol(one.name),
        note: format.plural(clients, "client"),
        traffic: one.traffic,
        tone: listeners.map(({ name }) => toneOf(status, "listener", name)).find((tone) => tone !== "ok"),
        mark: swatch(colour(one.name)),
      });
    }),
    routes.map((route) => {
      const migration = migrationOf(route);
      const life = route.ttl_seconds ? `expires in ${format.duration(route.ttl_seconds)}` : `route ${status.routes.indexOf(route) + 1}`;
      return node(1, y(routes, route), {
        href: link(migration ? "migrations" : "config"),
        title: route.match,
        note: migration ? `to ${migration.to}: ${migration.phase}` : life,
        traffic: route.traffic,
        tone: `route ${migration ? toneOf(status, "migration", route.match) : ""}`,
      });
    }),
    stores.map((store) => {
      const tone = toneOf(status, "store", store.name);
      const state = store.trouble ? "out of service" : store.local && format.bytes(store.local.memory_bytes);
      return node(2, y(stores, store), {
        href: link("stores"),
        title: store.name,
        note: [store.type, state].filter(Boolean).join(" · "),
        traffic: store.traffic,
        tone,
        mark: h("i.dot", { class: tone }),
      });
    }),
  ];

  const more = (shown, all) => (all > shown.length ? ` (busiest ${shown.length} of ${all})` : "");
  const headings = ["Protocols", `Routes${more(routes, status.routes.length)}`, "Stores"];
  return h(
    "div.flow",
    h("div.headings", headings.map((heading) => h("span", heading))),
    h(
      "div.picture",
      { style: { height: `${height}px` } },
      h("svg", { viewBox: `0 0 100 ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, lines),
      nodes,
    ),
  );
}
