// Builds and updates the page. Strings only ever become text nodes and attribute values, so nothing
// that a client has stored can become markup.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "oninput", "onsubmit"];

// h("td.num.dim", {title: "..."}, children...). The attributes may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (HANDLERS.includes(name)) node[name] = value;
    else if (name === "class") classes.push(...value.split(" "));
    else if (name === "style") Object.entries(value).forEach((pair) => node.style.setProperty(...pair));
    else node.setAttribute(name, value === true ? "" : value);
  }
  node.classList.add(...classes.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (child !== undefined && child !== null && child !== false) node.append(child);
  }
  return node;
}

// Makes `old` like `fresh`, keeping the nodes that it can, and so focus, selection and scrolling.
export function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.nodeName === "CANVAS") return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const kept = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, i) => (i < kept.length ? patch(kept[i], child) : old.append(child)));
  kept.slice(wanted.length).forEach((child) => child.remove());
}
