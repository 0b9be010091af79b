import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, empty, facts, icon, link, meter, notice } from "./parts.js";

const PHASES = ["copying", "verified", "switched", "done"];

// Copying and verifying each pass over every record.
function progress({ phase, records, copied, verified }) {
  if (phase !== "copying") return 1;
  return records > 0 ? (Math.min(copied, records) + Math.min(verified, records)) / (2 * records) : 0;
}

const tone = (one) => (one.error ? "critical" : one.phase === "copying" ? "busy" : "ok");
const path = (one) => h("span.path", code(one.match), h("span.dim", one.from), icon("arrow"), h("b", one.to));
const left = (one) => one.phase === "copying" && one.seconds_left !== null && `${format.duration(one.seconds_left)} left`;

export function migrationSummary(one) {
  const words = [format.sentence(one.activity), format.percent(progress(one)), left(one)];
  const note = h("span.dim", words.filter(Boolean).join(" · "));
  return h("a.card.summary", { href: link("migrations") }, path(one), meter(progress(one), tone(one)), note);
}

function steps(one) {
  const reached = PHASES.indexOf(one.phase);
  const step = (phase, i) =>
    h(
      "li",
      { class: i <= reached && "reached", "aria-current": i === reached && "step" },
      h("b", format.sentence(phase)),
      phase === one.until && phase !== "done" && h("small", "stops here"),
    );
  return h("ol.steps", PHASES.map(step));
}

const blocker = ({ kind, text, overridden }) =>
  notice("warning", `${overridden ? "Overridden" : "Blocks the switch"} (${kind}): ${text}`);

function details(one) {
  return card(
    path(one),
    [one.backing_off && badge("yielding to clients", "warning"), badge(one.activity, tone(one))],
    h(
      "div.body",
      one.error && notice("critical", one.error),
      one.blockers.map(blocker),
      steps(one),
      h("div.progress", meter(progress(one), tone(one)), h("b", format.percent(progress(one)))),
      facts(
        ["Time left", one.phase === "copying" ? format.duration(one.seconds_left) : "–"],
        ["Records", format.exact(one.records)],
        ["Copied", format.exact(one.copied)],
        ["Verified", format.exact(one.verified)],
        ["Mismatches", h("span", { class: one.mismatches > 0 && "bad" }, format.exact(one.mismatches))],
        ["Size", format.bytes(one.bytes)],
        ["Collections", format.exact(one.collections)],
        ["Records a second", format.rate(one.rate)],
        ["Bytes a second", format.bytes(one.rate_bytes)],
        ["Behind by", one.in_step ? "in step" : format.plural(one.lag, "record")],
        ["Reads compared", format.exact(one.sampled_reads)],
        ["Pause at the switch", format.latency(one.switch_pause_ms === null ? null : one.switch_pause_ms / 1000)],
      ),
    ),
  );
}

const advice = () =>
  empty("Nothing is being moved", "To move collections while they are in use, add ", code("migrate: { to: STORE }"), " to their route, and reload.");

export const migrations = {
  title: "Migrations",
  render: (_, shared) => (shared.migrations.length > 0 ? shared.migrations.map(details) : h("section.card", advice())),
};
