// DOM helpers. Strings are always inserted as text nodes, never parsed as HTML.

const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const onPhone = matchMedia("(max-width: 760px)");

function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

// Replace the children of `node`. Falsy children are skipped, to allow `condition && el(…)`.
function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter(Boolean));
  return node;
}

function outLink(href, text) {
  return el("a", { href, target: "_blank", rel: "noopener noreferrer" }, text);
}

function meter(fraction, colour) {
  const style = `width:${fraction * 100}%;background:${colour}`;
  return el("span", { class: "meter", "aria-hidden": "true" }, el("span", { style }));
}

function isTyping(event) {
  return event.target.matches?.("input[type=text], input[type=search]");
}

let toastTimer;
function toast(text, durationMs = 6000) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  if (durationMs) toastTimer = setTimeout(() => (byId("toast").hidden = true), durationMs);
}

// Wrap an async event handler so that a rejection is shown as a toast.
function reporting(handler) {
  return (...args) => handler(...args).catch((error) => toast(error.message));
}
