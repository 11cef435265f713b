// The list of documents, and the viewer of their indexed text.
import { $, button, make } from "./elements.js";
import { explain, request } from "./server.js";

const NAMED_ON_ARRIVAL = 12;
let library = null, showing = null;

export async function loadLibrary() {
  library ??= await (await request("documents")).json();
  $("some").replaceChildren(...links(NAMED_ON_ARRIVAL));
  if (!library.count) return;
  document.title = $("name").textContent = library.name;
  $("list").textContent = `${library.count.toLocaleString("en")} document${library.count > 1 ? "s" : ""}`;
  $("list").hidden = false;
}

function links(most) {
  const names = library.documents.slice(0, most), more = library.count - names.length;
  const named = names.map(source => button("document", () => view({ source }), source));
  return more ? [...named, make("span", "note", `and ${more.toLocaleString("en")} more`)] : named;
}

// The viewer has an entry in the browser's history, so that Back closes it.
export function view(place) {
  history.pushState({ place, depth: (history.state?.depth ?? 0) + 1 }, "");
  follow();
}

async function follow() {
  const place = showing = history.state?.place;
  if (!place) return $("viewer").close();
  $("viewed").textContent = place.source ?? "Documents";
  $("download").hidden = true;
  $("text").replaceChildren(make("p", "note", "Loading…"));
  if (!$("viewer").open) $("viewer").showModal();
  const parts = await (place.source ? documentAt(place) : allLinks()).catch(error => [make("p", "error", explain(error))]);
  if (place !== showing) return;
  $("text").replaceChildren(...parts);
  $("text").scrollTop = 0;
  $("text").querySelector("mark")?.scrollIntoView({ block: "center" });
}

async function allLinks() {
  library = null;
  await loadLibrary();
  return [make("div", "names", ...links(Infinity))];
}

async function documentAt(place) {
  await loadLibrary();
  // A program with a search of its own has no documents to show, but the cited passage.
  if (!library.count) return passage(place.text, place.quote);
  const query = new URLSearchParams({ source: place.source, at: place.id ?? "" });
  const { passages, partial, file } = await (await request(`document?${query}`)).json();
  $("download").hidden = !file;
  const holding = passages.filter(({ text }) => place.quote && text.includes(place.quote));
  const cited = holding.find(({ id }) => id === place.id) ?? holding[0];
  return [
    place.quote && !cited ? make("p", "error", "This document has changed since that answer.") : "",
    partial ? make("p", "note", "This is a part of a long document.") : "",
    ...passages.flatMap((each, n) => [
      each.heading && each.heading !== passages[n - 1]?.heading ? make("h3", "", each.heading) : "",
      ...passage(each.text, each === cited ? place.quote : ""),
    ]),
  ];
}

// The text letter for letter, with the quote marked. Fences set code apart from prose.
function passage(text, quote) {
  const start = quote ? text.indexOf(quote) : 0, end = start + quote.length;
  let offset = 0;
  return text.split(/(^```.*)/m).flatMap((part, n) => {
    const at = offset + part.search(/[^\n]|$/), shown = part.replace(/^\n+/, "").trimEnd();
    offset += part.length;
    if (n % 2 || !shown) return [];
    const [from, to] = [start, end].map(edge => Math.max(edge - at, 0)), marked = shown.slice(from, to);
    return make(n % 4 ? "pre" : "p", "", shown.slice(0, from), marked && make("mark", "", marked), shown.slice(to));
  });
}

// A plain link could not send the key.
$("download").onclick = async () => {
  const { source } = showing;
  try {
    const href = URL.createObjectURL(await (await request(`file?${new URLSearchParams({ source })}`)).blob());
    Object.assign(make("a", ""), { href, download: source.split("/").pop() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    $("text").replaceChildren(make("p", "error", explain(error)));
  }
};
$("list").onclick = () => view({});
$("viewer").onclose = () => history.state?.place && history.go(-history.state.depth);
addEventListener("popstate", follow);
follow();
