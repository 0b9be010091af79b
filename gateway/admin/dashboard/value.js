// Shows a JSON value, coloured, as text.

import { Digits } from "./api.js";
import { h } from "./dom.js";

const MOST_PIECES = 20000;
const MOST_CHARACTERS = 100000;

const isScalar = (value) => value === null || typeof value !== "object" || value instanceof Digits;

function scalar(value) {
  if (typeof value !== "string") return h("span.number", value instanceof Digits ? value.text : String(value));
  const rest = value.length - MOST_CHARACTERS;
  return h("span.string", `"${value.slice(0, MOST_CHARACTERS)}"`, rest > 0 && h("span.dim", ` and ${rest} more characters`));
}

// With `indent` null it is one line.
function pieces(value, indent, budget) {
  budget.left--;
  if (isScalar(value)) return scalar(value);
  const isList = Array.isArray(value);
  const members = Object.entries(value);
  const flat = indent === null || members.length === 0 || (isList && members.length < 9 && value.every(isScalar));
  const inner = flat ? null : `${indent}  `;
  const shown = [];
  for (const [name, member] of members) {
    shown.push(shown.length > 0 && (flat ? ", " : ","), !flat && `\n${inner}`);
    if (budget.left <= 0) {
      shown.push("…");
      break;
    }
    shown.push(!isList && [h("span.name", name), ": "], pieces(member, inner, budget));
  }
  return [isList ? "[" : "{", shown, !flat && `\n${indent}`, isList ? "]" : "}"];
}

export const valueBlock = (value) => h("pre.value", pieces(value, "", { left: MOST_PIECES }));
export const valueLine = (value) => h("code.value", pieces(value, null, { left: 24 }));
