// Figures as people read them. Each is a dash for a value that is not known.

function scaled(value, units) {
  if (value === null || value === undefined) return "–";
  const [size, name] = units.findLast(([size]) => value >= size * 0.9995) ?? units[0];
  const shown = value / size;
  return `${shown >= 100 ? Math.round(shown) : Number(shown.toPrecision(shown < 1 ? 1 : 3))}${name}`;
}

export const count = (value) => scaled(value, [[1, ""], [1e3, "k"], [1e6, "M"], [1e9, "G"]]);
export const rate = (value) => (value > 0 && value < 0.05 ? "0" : count(value));
export const exact = (value) => value?.toLocaleString("en-US") ?? "–";
export const percent = (share) => scaled(share * 100, [[1, "%"]]);

export const bytes = (value) =>
  scaled(value, ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [1024 ** i, ` ${name}`]));

export const latency = (seconds) =>
  seconds === 0 ? "0" : scaled(seconds, [[1e-6, " µs"], [1e-3, " ms"], [1, " s"]]);

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  const whole = Math.round(seconds);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount > 0);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount > 0);
  return first < 0 ? "0 s" : shown.map((part) => part.join(" ")).join(" ");
}

export const clock = (at, withSeconds = true) =>
  new Date(at * 1000).toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });

export const date = (at) =>
  new Date(at * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export const plural = (amount, noun) => `${exact(amount)} ${noun}${amount === 1 ? "" : "s"}`;

const TITLES = { tarantool: "Tarantool", riak: "Riak", aerospike: "Aerospike", fdb: "FoundationDB", things: "Things" };
export const protocol = (name) => TITLES[name] ?? name;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
