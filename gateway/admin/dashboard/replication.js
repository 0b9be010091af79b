import { api } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, empty, facts, notice, table, tile } from "./parts.js";

const TONES = { following: "ok", upstream: "ok", serving: "ok", "catching up": "busy", copying: "busy", lost: "critical", refused: "critical" };

const ratio = (one) =>
  one.bytes_after_compression > 0 ? `${(one.bytes_before_compression / one.bytes_after_compression).toFixed(1)}×` : "–";

const lag = (seconds) => (seconds < 60 ? format.latency(seconds) : format.duration(seconds));

function slowest({ role, lag_seconds, peers }) {
  if (role === "replica") return lag_seconds;
  return peers.length > 0 ? Math.max(...peers.map((peer) => peer.lag_seconds)) : null;
}

const PEERS = [
  ["Node", (peer) => code(peer.address ?? peer.node)],
  ["Role", (peer) => peer.role, "spare"],
  ["State", (peer) => badge(peer.state, TONES[peer.state])],
  ["Lag", (peer) => lag(peer.lag_seconds), "num"],
  ["Journal", (peer) => format.bytes(peer.bytes_before_compression), "num spare"],
  ["On the wire", (peer) => format.bytes(peer.bytes_after_compression), "num spare"],
  ["Compression", ratio, "num"],
];

function archive({ folder, lag_seconds, bytes, error }) {
  const figures = facts(["Behind by", lag(lag_seconds)], ["Written", format.bytes(bytes)]);
  return card("Archive", code(folder), h("div.body", error && notice("critical", error), figures));
}

const advice = () =>
  empty("This node has no replicas", "Give it ", code("replication: { listen: ADDRESS }"), ", and give another ", code("replication: { primary: ADDRESS }"), ".");

export const replication = {
  title: "Replication",
  load: () => api("replication"),
  render: (own) => [
    own.error && notice("critical", own.error),
    h(
      "div.tiles",
      tile("Role", format.sentence(own.role), own.primary && own.role === "replica" ? `of ${own.primary}` : `epoch ${own.epoch}`),
      tile("State", format.sentence(own.state), `${format.plural(own.copies, "node")} in touch`, TONES[own.state] === "critical" && "critical"),
      tile("Lag", lag(slowest(own)), own.role === "replica" ? "behind the primary" : "of the slowest replica"),
      tile("Compression", ratio(own), `${format.bytes(own.bytes_after_compression)} on the wire`),
    ),
    card("Other nodes", null, own.peers.length > 0 ? table(PEERS, own.peers) : advice()),
    own.archive && archive(own.archive),
  ],
};
