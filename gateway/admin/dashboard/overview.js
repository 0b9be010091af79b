import { api } from "./api.js";
import { chart } from "./charts.js";
import { h } from "./dom.js";
import { flowPicture } from "./flow.js";
import * as format from "./format.js";
import { migrationSummary } from "./migrations.js";
import { card, link, notice, tile } from "./parts.js";

const SPANS = [[60, "1 min"], [300, "5 min"], [900, "15 min"], [3600, "1 hour"]];
const PLACES = { store: "stores", disk: "stores", listener: "clients", configuration: "config", migration: "migrations", replica: "replication", archive: "replication" };

// Until it is chosen, the shortest that shows all that has happened.
function span(query, status) {
  const chosen = SPANS.find(([seconds]) => String(seconds) === query.span);
  return (chosen ?? SPANS.find(([seconds]) => seconds >= status.uptime_seconds) ?? SPANS.at(-1))[0];
}

function problems(status) {
  return status.problems.map(({ severity, kind, name, message }) =>
    notice(severity, h("a", { href: link(PLACES[kind] ?? "overview") }, `${format.sentence(kind)} ${name}`), `: ${message}`),
  );
}

function tiles({ traffic, listeners, disk, ...status }) {
  const clients = listeners.filter((one) => one.protocol).reduce((all, one) => all + one.connections, 0);
  const writes = traffic.operations >= 0.05 ? `${format.percent(traffic.writes / traffic.operations)} writes` : "idle";
  return h(
    "div.tiles",
    tile("Operations/s", format.rate(traffic.operations), writes),
    tile("Latency, p99", format.latency(traffic.p99_seconds), `median ${format.latency(traffic.p50_seconds)}`),
    tile("Failures/s", format.rate(traffic.failures), `${format.rate(traffic.refusals)} refused`, traffic.failures >= 0.05 && "critical"),
    tile("Clients", format.exact(clients), `${status.cores_in_use.toFixed(2)} of ${format.plural(status.threads, "core")}`),
    tile("Memory", format.bytes(status.memory_bytes), `of ${format.bytes(status.machine_memory_bytes)}`),
    tile("Disk", format.bytes(disk?.used_bytes), disk ? `${format.bytes(disk.free_bytes)} free` : "nothing is kept"),
  );
}

function charts({ history, seconds }) {
  const series = (...all) => all.map(([label, name, colour]) => ({ label, colour, values: history[name] }));
  const protocols = Object.entries(history.protocols).map(([name, values]) => ({ label: format.protocol(name), colour: name, values }));
  const latencies = series(["p50", "p50_seconds", "ok"], ["p99", "p99_seconds", "accent"], ["p99.9", "p999_seconds", "moving"]);
  const errors = series(["Failed", "failures", "critical"], ["Refused", "refusals", "warning"], ["Conflicts", "conflicts", "dim"]);
  const waits = series(["p99", "disk_wait_p99_seconds", "accent"]);
  return h(
    "div.grid",
    chart("throughput", "Operations a second", history, seconds, protocols, { unit: format.rate, stacked: true, least: 4 }),
    chart("latency", "Latency in the engine and stores", history, seconds, latencies, { unit: format.latency, logarithmic: true, least: 1e-4 }),
    chart("errors", "Errors a second", history, seconds, errors, { unit: format.rate, least: 4 }),
    chart("waits", "Wait for the disk and replicas", history, seconds, waits, { unit: format.latency, least: 1e-3 }),
  );
}

export const overview = {
  title: "Overview",
  async load(query, status) {
    const seconds = span(query, status);
    return { seconds, history: await api("history", { seconds }) };
  },
  render: (loaded, { status, migrations }) => [
    h("div.notices", problems(status)),
    tiles(status),
    card("Traffic", "operations a second", flowPicture(status, migrations)),
    h("div.notices", migrations.filter((one) => one.phase !== "done").map(migrationSummary)),
    h(
      "div.bar",
      h("h2", "History"),
      h("div.choice", SPANS.map(([seconds, label]) =>
        h("a", { href: link("overview", { span: seconds }), "aria-current": seconds === loaded.seconds && "true" }, label),
      )),
    ),
    charts(loaded),
  ],
};
