const page = data("page");
const card = ([label, value, note]) => make("div", "card", dim(label), make("b", "", value), dim(note));

document.title = document.querySelector("h1").textContent = page.title;
$("caveats").append(...page.caveats.map(caveat => make("p", "caveat", caveat)));
$("overview").append(make(
  "div", "",
  page.cards && withProperties(make("div", "", page.cards.map(card)), { id: "cards" }),
  page.settings && folded(dim("Settings"), make("pre", "text", page.settings)),
  page.summary && table("summary", "", ["", "Before", "After", "Gain (95% interval)"], page.summary),
  page.verdicts?.map(verdict => make("p", "verdict", verdict)),
  page.labels && labelsView(page.labels),
));
if (page.methods) showMethods(page);
else showExamples(page);
