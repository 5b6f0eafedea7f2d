// Builds elements. A child that is a string becomes a text node, so a name can never become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function card(title, ...children) {
  return html("section", { class: "card" }, html("h2", {}, title), children);
}

export function table(kind, headings, rows) {
  const heading = ([text, style]) => html("th", { scope: "col", class: style }, text);
  return html(
    "table",
    { class: kind },
    html("thead", {}, html("tr", {}, headings.map(heading))),
    html("tbody", {}, rows),
  );
}

export function figure(name, value, detail, ...more) {
  return html("div", {}, html("dt", {}, name), html("dd", {}, html("b", {}, value), html("small", {}, detail), more));
}

export function verdict(service) {
  const word = service.verdict === "leaking" && service.confirmed ? "leaking, confirmed" : service.verdict;
  return html("span", { class: `verdict ${service.verdict}` }, word);
}

// The address of a view. What is null is left out.
export function address(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "./";
}

export function go(target, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", target);
  dispatchEvent(new Event("popstate"));
}
