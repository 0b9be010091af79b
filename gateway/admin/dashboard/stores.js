import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, empty, facts, meter, notice, toneOf } from "./parts.js";

const STATES = { ok: "in service", warning: "needs attention", critical: "failing" };

const usage = (label, used, most, tone) =>
  h("div.usage", h("div", h("span.dim", label), h("span", h("b", format.bytes(used)), h("span.dim", ` of ${format.bytes(most)}`))), meter(used / most, tone));

const problems = (status, kind, name) =>
  status.problems.filter((one) => one.kind === kind && one.name === name).map((one) => notice(one.severity, format.sentence(one.message)));

function storeCard(store, status) {
  const { local, traffic } = store;
  const tone = toneOf(status, "store", store.name);
  const members = status.stores.filter((one) => one.part_of === store.name);
  return card(
    [store.name, h("span.dim", store.type)],
    badge(store.trouble ? "out of service" : STATES[tone], tone),
    h(
      "div.body",
      problems(status, "store", store.name),
      local && usage("Memory", local.memory_bytes, local.max_memory_bytes, tone === "ok" ? "busy" : tone),
      facts(
        ["Operations/s", format.rate(traffic.operations)],
        ["Latency, p99", format.latency(traffic.p99_seconds)],
        ["Failures/s", h("span", { class: traffic.failures >= 0.05 && "bad" }, format.rate(traffic.failures))],
        ["Operations in all", format.count(traffic.total)],
        local && ["Records", format.exact(local.records)],
        local && ["Durability", local.durability],
        !local && ["Used by", store.shared ? "many gateways" : "one gateway"],
        members.length > 0 && ["Made of", members.map((one) => `${one.name} (${one.type})`).join(", ")],
      ),
    ),
  );
}

function diskCard(status) {
  const { disk } = status;
  if (!disk) return card("Disk", null, empty("Nothing is kept", code("kvgate dev"), " holds everything in memory."));
  const tone = toneOf(status, "disk", disk.folder);
  return card(
    "Disk",
    code(disk.folder),
    h(
      "div.body",
      problems(status, "disk", disk.folder),
      usage("Used, by all programs", disk.size_bytes - disk.free_bytes, disk.size_bytes, tone === "ok" ? "busy" : tone),
      facts(
        ["Data folder", format.bytes(disk.used_bytes)],
        ["Upkeep", badge(disk.upkeep, disk.upkeep === "idle" ? "quiet" : "busy")],
        ["Awaiting compaction", format.bytes(disk.reclaimable_bytes)],
        ["Files compacted", format.exact(disk.compacted_files)],
        ["Snapshots taken", format.exact(disk.snapshots)],
        ["A restart would read", format.bytes(disk.recovery_bytes)],
      ),
    ),
  );
}

export const stores = {
  title: "Stores",
  render: (_, { status }) => [
    h("div.grid", status.stores.filter((one) => !one.part_of).map((one) => storeCard(one, status))),
    diskCard(status),
  ],
};
