// The list of examples. A row has one result, or two in a comparison.

const ROWS_AT_ONCE = 100;

function showExamples(page) {
  const { rows, metrics, sides, labels } = page;
  let metric = 0, matching = [];
  const last = row => row.results.at(-1);
  const score = row => last(row).scores[metric];
  const gain = (row, at = metric) => last(row).scores[at] - row.results[0].scores[at];
  const isRight = row => !last(row).error && score(row) >= page.full_marks[metric];
  const hasError = row => row.results.some(result => result.error);
  const compared = sides.length > 1;

  const kinds = [
    ...compared ? [
      ["changed", "Changed", row => metrics.some((_, at) => gain(row, at))],
      ["better", "Better", row => gain(row) > 0],
      ["worse", "Worse", row => gain(row) < 0],
    ] : [],
    ["all", "All examples", () => true],
    ["wrong", "Wrong or error", row => !isRight(row)],
    ["error", "Errors only", hasError],
    ["right", "Right", isRight],
    ...rows.some(row => last(row).missed) ? [["missed", "A gold passage was missed", row => last(row).missed]] : [],
  ];
  const rank = compared ? gain : score, ranked = compared ? "gain" : "score";
  const byText = of => (a, b) => of(a).localeCompare(of(b), undefined, { numeric: true });
  const orders = [
    ["position", "In order", () => 0],
    ["lowest", `Lowest ${ranked} first`, (a, b) => rank(a) - rank(b)],
    ["highest", `Highest ${ranked} first`, (a, b) => rank(b) - rank(a)],
    ["tokens", "Most tokens first", (a, b) => last(b).tokens - last(a).tokens],
    ["expected", "By expected", byText(row => row.expected[0])],
    ["prediction", "By prediction", byText(row => last(row).error ?? last(row).prediction)],
  ];

  function scoreView(row) {
    if (!compared) {
      const tone = isRight(row) ? "right" : score(row) > 0 ? "partial" : "wrong";
      return make("div", tone, make("b", "", hasError(row) ? "error" : +score(row).toFixed(1)));
    }
    return metrics.map((name, at) => {
      const moved = gain(row, at);
      return moved !== 0 && make("div", moved > 0 ? "right" : "wrong", make("b", "", `${moved > 0 ? "+" : ""}${+moved.toFixed(1)} `), dim(name));
    });
  }

  function rowView(row) {
    const predictions = row.results.map((result, side) => {
      const heading = compared ? ["before", "after"][side] : result.error ? "error" : "prediction";
      return field(heading, result.error ?? result.prediction, result.error ? "wrong" : "");
    });
    const item = make("details", "row", make(
      "summary", "",
      make("div", "", scoreView(row), make("div", "dim", "id ", isolated(row.id))),
      make("div", "", row.inputs.map(pair => field(...pair))),
      make("div", "", row.expected.map((alias, at) => field(at ? "or" : "expected", alias))),
      predictions,
    ));
    const details = () => row.results.map((result, side) => resultView(result, compared && sides[side], metrics));
    item.addEventListener("toggle", () => item.append(make("div", "sides", details())), { once: true });
    return item;
  }

  function showMore() {
    const shown = $("rows").childElementCount;
    $("rows").append(...matching.slice(shown, shown + ROWS_AT_ONCE).map(rowView));
    $("more").hidden = shown + ROWS_AT_ONCE >= matching.length;
  }

  function refresh() {
    metric = metrics.indexOf(chosen($("metric")));
    const [isOfKind, order] = [[kinds, $("show")], [orders, $("sort")]].map(([options, select]) => options.find(([key]) => key === chosen(select))[2]);
    const words = ($("search").value = address().get("search") ?? "").toLowerCase();
    const wanted = labels ? [...address()].filter(([key]) => Object.hasOwn(NO_LABEL_FILTER, key)) : [];
    const hasLabel = (row, [key, label]) => (key === "label" ? ["expected", "predicted"] : [key]).some(side => row.labels?.[side].includes(label));
    matching = rows.filter(row => isOfKind(row) && row.words.includes(words) && wanted.every(each => hasLabel(row, each))).sort(order);
    $("clear").hidden = !wanted.length;
    $("clear").replaceChildren(...wanted.flatMap(([key, label]) => [`${key} `, isolated(labelName(labels, label)), " "]), "×");
    $("count").textContent = `${matching.length.toLocaleString()} of ${rows.length.toLocaleString()} rows`;
    $("rows").replaceChildren();
    showMore();
  }

  for (const row of rows) {
    const outcomes = row.results.map(result => result.error ?? result.prediction);
    row.words = [row.id, ...row.inputs.map(([, value]) => value), ...row.expected, ...outcomes].join("\n").toLowerCase();
  }
  fill($("show"), kinds);
  fill($("sort"), orders);
  fill($("metric"), metrics.map(name => [name, name]));
  $("search").oninput = () => go({ search: $("search").value || null });
  $("clear").onclick = () => go(NO_LABEL_FILTER);
  $("more").onclick = showMore;
  $("examples").hidden = false;
  addEventListener("hashchange", refresh);
  refresh();
}
