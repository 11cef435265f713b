// Scores for each label, and the confusion table. Both filter the examples.

const NO_LABEL_FILTER = { label: null, expected: null, predicted: null };
const UPRIGHT_HEADINGS = 6;

function showOnly(filter) {
  go({ ...NO_LABEL_FILTER, ...filter, show: null });
  $("examples").scrollIntoView();
}

function labelScores(labels) {
  const rows = labels.scores.map(([key, ...figures]) => [
    button(isolated(labelName(labels, key)), () => showOnly({ label: key })), ...figures,
  ]);
  return table("labels", "Choose a label or a count to see its examples.", ["Label", "Examples", "Precision", "Recall", "F1"], rows);
}

function confusionTable(labels) {
  const { expected, predicted, counts } = labels.confusion;
  const rows = expected.map((gold, row) => {
    const total = counts[row].reduce((a, b) => a + b);
    const cells = predicted.map((guess, column) => {
      const count = counts[row][column];
      const cell = make("td", "", count > 0 && button(count, () => showOnly({ expected: gold, predicted: guess })));
      if (count) cell.style.background = `rgb(${gold === guess ? "40 170 80" : "220 60 50"} / ${0.12 + 0.45 * count / total})`;
      cell.title = `${labelName(labels, gold)} → ${labelName(labels, guess)}`;
      return cell;
    });
    return [isolated(labelName(labels, gold)), ...cells];
  });
  const view = table("confusion", "Rows are expected, columns predicted.", ["", ...predicted.map(key => isolated(labelName(labels, key)))], rows);
  view.firstChild.classList.toggle("wide", predicted.length > UPRIGHT_HEADINGS || innerWidth < 672);
  return view;
}

const labelName = (labels, key) => Object.hasOwn(labels.names, key) ? labels.names[key] : key;

const labelsView = labels => [
  make("h2", "", "Labels"), make("div", "tables", labelScores(labels), labels.confusion && confusionTable(labels)),
];
