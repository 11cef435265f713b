// One example in full: its scores, its gold passages, and the tree of its calls.

function passageView(passage, index) {
  const tags = [passage.gold && make("span", "tag right", "gold"), passage.runner_up && make("span", "tag dim", "runner-up")];
  return folded([`Passage ${index + 1}: `, isolated(passage.title || passage.text.slice(0, 70)), ...tags], text(passage.text, "pre"));
}

// In "Label: value", the value takes its own direction: a Latin label would make Arabic run left to right.
const withValuesIsolated = content => content.split(/(?<=^[^:\n]{1,60}: )(.+)/m).map((part, at) => at % 2 ? isolated(part) : part);
const turnView = ([role, content]) => make("div", "turn", role && dim(role), text(withValuesIsolated(content), "pre"));

const exchangeView = exchange => [
  folded(exchange.heading, exchange.prompt.map(turnView)),
  ...exchange.replies.map(turnView),
  ...exchange.notes.map(note => field("note", note, "partial")),
];

const callView = call => make(
  "div", call.discarded ? "step lost" : "step",
  make("b", "", isolated(call.name)), dim(` ${call.seconds.toFixed(2)} s${call.discarded ? ", not chosen" : ""}`),
  call.given.map(pair => field(...pair)),
  call.passages.map(passageView),
  call.children.map(callView),
  call.exchanges.flatMap(exchangeView),
  call.results.map(pair => field(...pair)),
  call.error && field("error", call.error, "wrong"),
);

function goldView(gold) {
  const ranks = gold.ranks.map(({ query, rank }) => make("div", "dim", `rank ${rank} for “`, isolated(query), "”"));
  const tag = make("span", gold.found ? "tag right" : "tag wrong", gold.found ? "found" : "missed");
  return make("div", "field gold", isolated(gold.name), tag, ranks.length ? ranks : make("div", "dim", "in no query's results"));
}

function resultView(result, heading, metrics) {
  const { trace, judges, gold, feedback } = data(result.detail);
  const scores = metrics.map((name, at) => `${name} ${+result.scores[at].toFixed(1)}`);
  return make(
    "div", "", heading && make("h3", "", isolated(heading)),
    dim([...scores, `${result.tokens.toLocaleString()} tokens`].join(" · ")),
    feedback.map(pair => field(...pair)),
    gold.length > 0 && make("div", "step", make("b", "", "Gold passages"), gold.map(goldView)),
    trace && callView(trace),
    judges.length > 0 && folded("Calls that the metrics made", judges.map(callView)),
  );
}
