import { api } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, code, colour, empty, swatch, table, toneOf } from "./parts.js";

function named(status, name) {
  const { protocol } = status.listeners.find((one) => one.name === name);
  return h("span.named", swatch(colour(protocol ?? "dim")), name);
}

const listenerColumns = (status) => [
  ["Listener", (one) => named(status, one.name)],
  ["Address", (one) => code(one.address)],
  ["Advertised as", (one) => (one.advertised === one.address ? h("span.dim", "the same") : code(one.advertised)), "spare"],
  ["TLS", (one) => (one.tls ? badge(`until ${format.date(one.certificate_expires_at).split(",")[0]}`, toneOf(status, "listener", one.name)) : badge("off")), "spare"],
  ["Clients", (one) => format.exact(one.connections), "num"],
  ["Turned away", (one) => h("span", { class: one.turned_away > 0 && "bad" }, format.exact(one.turned_away)), "num spare"],
];

const clientColumns = (status) => [
  ["From", (one) => [code(one.address), " ", one.tls && badge("TLS", "ok")]],
  ["Listener", (one) => named(status, one.listener)],
  ["User", (one) => one.user || "–", "spare"],
  ["Connected for", (one) => format.duration(one.connected_seconds), "num spare"],
  ["Operations", (one) => format.count(one.operations), "num"],
  ["Received", (one) => format.bytes(one.received_bytes), "num spare"],
  ["Sent", (one) => format.bytes(one.sent_bytes), "num spare"],
];

export const clients = {
  title: "Clients",
  load: () => api("clients"),
  render: ({ total, clients }, { status }) => [
    card("Listeners", null, table(listenerColumns(status), status.listeners)),
    card(
      "Connections",
      total > clients.length ? `the newest ${clients.length} of ${format.exact(total)}` : "busiest first",
      total > 0
        ? table(clientColumns(status), clients.toSorted((a, b) => b.operations - a.operations))
        : empty("Nobody is connected", "Point an application at one of the addresses above."),
    ),
  ],
};
