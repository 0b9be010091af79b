// Charts of /api/history, drawn by Chart.js. A view puts chart() in the page, and drawCharts() then
// brings each canvas up to date.

import { h } from "./dom.js";
import * as format from "./format.js";
import { card, swatch } from "./parts.js";

const wanted = new Map();
const drawn = new Map();

// Each of `series` is {label, values, colour}, where the colour names a CSS variable. `scale` is
// {unit, least, stacked, logarithmic}, where `least` is the lowest that the top of the axis may be.
export function chart(id, title, history, seconds, series, scale) {
  const { unit } = scale;
  wanted.set(id, { history, seconds, series, ...scale });
  const legend = series.map((one) =>
    h("span", swatch(`var(--${one.colour})`), one.label, h("b", unit(one.values.at(-1)))),
  );
  const canvas = h("canvas", { id, role: "img", "aria-label": title });
  return card(title, null, h("div.chart", canvas), h("div.legend", legend));
}

// A median and a tail can be a thousand times apart.
function decades(series, least) {
  const all = series.flatMap((one) => one.values).filter((value) => value > 0);
  const low = Math.floor(Math.log10(Math.max(1e-6, Math.min(least / 10, ...all))));
  const high = Math.ceil(Math.log10(Math.max(least, ...all)));
  const afterBuildTicks = (axis) => {
    axis.ticks = Array.from({ length: high - low + 1 }, (_, i) => ({ value: 10 ** (low + i) }));
  };
  return { type: "logarithmic", min: 10 ** low, max: 10 ** high, afterBuildTicks };
}

function options({ history, seconds, series, unit, stacked, logarithmic, least }, variable) {
  const ticks = { color: variable("dim"), font: { size: 11, family: variable("sans") }, padding: 6 };
  const every = seconds <= 60 ? 15 : Math.min(seconds / 5, 600);
  const roundTimes = (axis) => {
    const first = Math.ceil(axis.min / every);
    const length = Math.floor(axis.max / every) - first + 1;
    axis.ticks = Array.from({ length }, (_, i) => ({ value: (first + i) * every }));
  };
  return {
    animation: false,
    maintainAspectRatio: false,
    parsing: false,
    interaction: { mode: "index", intersect: false },
    scales: {
      x: {
        type: "linear",
        min: history.now - seconds,
        max: history.now,
        afterBuildTicks: roundTimes,
        afterFit: (axis) => (axis.paddingRight = 18),
        grid: { display: false, borderColor: variable("line") },
        ticks: { ...ticks, maxRotation: 0, callback: (at) => format.clock(at, every < 60) },
      },
      y: {
        stacked,
        min: 0,
        suggestedMax: least,
        afterFit: (axis) => (axis.width = 58),
        grid: { color: variable("grid"), drawBorder: false, drawTicks: false },
        ticks: { ...ticks, maxTicksLimit: logarithmic ? 8 : 5, callback: unit },
        ...(logarithmic && decades(series, least)),
      },
    },
    plugins: {
      legend: { display: false },
      tooltip: {
        padding: 10,
        boxPadding: 4,
        callbacks: {
          title: ([first]) => format.clock(first.parsed.x),
          label: (item) => `${item.dataset.label}: ${unit(item.parsed.y)}`,
        },
      },
    },
  };
}

function datasets({ history, series, stacked, logarithmic }, variable) {
  return series.map(({ label, values, colour }, i) => ({
    label,
    data: values.map((y, at) => ({ x: history.times[at], y: y && logarithmic ? Math.max(y, 1e-6) : y })),
    borderColor: variable(colour),
    backgroundColor: variable(colour) + (stacked ? "38" : ""),
    borderWidth: 1.5,
    fill: stacked && (i === 0 ? "origin" : "-1"),
    // A reading with gaps on both sides would have no line to show it.
    pointRadius: values.map((_, at) => ((values[at - 1] ?? values[at + 1] ?? null) === null ? 1.5 : 0)),
    pointHoverRadius: 3,
  }));
}

export function drawCharts() {
  const style = getComputedStyle(document.documentElement);
  const variable = (name) =>
    (style.getPropertyValue(`--${name}`) || style.getPropertyValue("--accent")).trim();
  for (const [id, old] of drawn) {
    if (old.canvas.isConnected) continue;
    old.destroy();
    drawn.delete(id);
  }
  for (const [id, spec] of wanted) {
    if (!drawn.has(id)) drawn.set(id, new Chart(document.getElementById(id), { type: "line" }));
    const one = drawn.get(id);
    one.options = options(spec, variable);
    one.data.datasets = datasets(spec, variable);
    one.update();
  }
  wanted.clear();
}
