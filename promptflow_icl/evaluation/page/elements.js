// The pieces of every page. Strings are appended as text nodes: nothing from a run is parsed as HTML.

const $ = id => document.getElementById(id);
const data = id => JSON.parse($(id).textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child != null && child !== false) element.append(child);
  return element;
}

const withProperties = (element, properties) => Object.assign(element, properties);
const text = (value, tag = "div") => withProperties(make(tag, "text", value), { dir: "auto" });
const isolated = value => make("bdi", "", value);
const dim = (...parts) => make("span", "dim", ...parts);
const field = (label, value, tone = "") => make("div", `field ${tone}`, dim(label), text(value));
const folded = (title, ...body) => make("details", "", make("summary", "", title), ...body);
const button = (label, onclick) => withProperties(make("button", "", label), { onclick });

function table(id, caption, headings, rows) {
  const cell = value => value instanceof HTMLTableCellElement ? value : make("td", "", value);
  const head = make("thead", "", make("tr", "", headings.map(heading => make("th", "", heading))));
  const body = make("tbody", "", rows.map(row => make("tr", "", row.map(cell))));
  return make("div", "scroll", withProperties(make("table", "", caption && make("caption", "", caption), head, body), { id }));
}

function fill(select, options) {
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  select.hidden = options.length < 2;
}

// What is shown is kept in the address, so that a reload or a link gives the same view.
const address = () => new URLSearchParams(location.hash.slice(1));

function go(changes) {
  const parameters = address();
  for (const [key, value] of Object.entries(changes)) value == null ? parameters.delete(key) : parameters.set(key, value);
  history.replaceState(null, "", `#${parameters}`);
  dispatchEvent(new Event("hashchange"));
}

// Sets a menu from the address, or to its first option, and gives the choice.
function chosen(select) {
  select.value = address().get(select.id);
  if (select.selectedIndex < 0) select.selectedIndex = 0;
  select.onchange = () => go({ [select.id]: select.value });
  return select.value;
}
