// The job chose most of the names on these pages, so text becomes part of one only as a text node.

/** An element, from "tag.class.class", optional properties, and children. Empty children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    // A handler that returned false would cancel its event.
    else if (name.startsWith("on") && value) element[name] = (event) => void value(event);
    else if (value !== undefined) element[name] = value;
  }
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

export const isTyping = (event) => event.target.matches("input:not([type=checkbox]), select");

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power >= 3 && value < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
