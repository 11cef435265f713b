// Each method's score, with its interval, against its tokens. Points are numbered as in the table.

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Round numbers that span the range in about `count` steps.
function ticks(low, high, count) {
  const rough = (high - low || 1) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= rough);
  const first = Math.floor(low / step), steps = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: steps + 1 }, (_, at) => +((first + at) * step).toPrecision(10));
}

function plot(methods, metric, width) {
  const points = methods.map((method, at) => ({ ...method, number: at + 1, ...method.scores[metric] })).filter(point => "mean" in point);
  const height = 340, left = 42, right = width - 24, top = 30, bottom = height - 44;
  const across = ticks(0, Math.max(...points.map(point => point.tokens)), width < 500 ? 4 : 7);
  const up = ticks(Math.min(...points.map(point => point.low)), Math.max(...points.map(point => point.high)), 6);
  const scale = (marks, from, to) => value => from + (to - from) * (value - marks[0]) / (marks.at(-1) - marks[0]);
  const x = scale(across, left, right), y = scale(up, bottom, top);
  const line = (x1, y1, x2, y2) => shape("line", { x1, y1, x2, y2 });
  const label = (x, y, anchor, words) => shape("text", { x, y: y + 4, "text-anchor": anchor }, words);
  const pointView = point => shape(
    "g", { class: "point" },
    shape("title", {}, `${point.name}: ${point.mean.toFixed(1)} on ${Math.round(point.tokens).toLocaleString()} tokens`),
    line(x(point.tokens), y(point.low), x(point.tokens), y(point.high)),
    shape("circle", { cx: x(point.tokens), cy: y(point.mean), r: 9 }),
    label(x(point.tokens), y(point.mean), "middle", point.number),
  );
  return shape(
    "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${metric} against tokens` },
    ...up.flatMap(mark => [line(left, y(mark), right, y(mark)), label(left - 12, y(mark), "end", mark)]),
    ...across.flatMap(mark => [line(x(mark), top, x(mark), bottom), label(x(mark), bottom + 16, "middle", mark.toLocaleString())]),
    label(0, 8, "start", `${metric}, with its 95% interval`),
    label((left + right) / 2, height - 8, "middle", "Tokens an example"),
    ...points.map(pointView),
  );
}

function showMethods({ methods, metrics }) {
  const select = $("metric"), figure = make("div");
  fill(select, metrics.map(name => [name, name]));
  $("overview").append(make("p", "", select), figure);
  function refresh() {
    const metric = chosen(select);
    const rows = methods.map(({ name, scores, cells }, at) => [
      make("span", "", `${at + 1}. `, isolated(name)), metric in scores ? cells[metric] : "",
      cells["Tokens each"], [cells.Examples, cells.Failed !== "0" && make("div", "wrong", `${cells.Failed} failed`)],
    ]);
    figure.replaceChildren(
      plot(methods, metric, Math.min(figure.clientWidth, 736)),
      table("methods", "", ["Method", metric, "Tokens", "Examples"], rows),
    );
  }
  addEventListener("hashchange", refresh);
  addEventListener("resize", refresh);
  refresh();
}
