import { loadLibrary, view } from "./documents.js";
import { $, button, make, stored } from "./elements.js";
import { answer, explain } from "./server.js";

// The server keeps no conversation, so the latest turns go with each question.
const TURNS_SENT = 20;
const STALLED_SECONDS = 8;
const scroller = document.querySelector("main");

// A turn has a `question`, and then a `reply`, or a `problem` that ended it.
let turns = stored.get("turns") ?? [], asking = null;

function save() {
  let kept = turns;
  while (!stored.set("turns", kept) && kept.length) kept = kept.slice(Math.ceil(kept.length / 2));
}

// The server has rendered and sanitised this HTML.
function formatted(html) {
  const body = Object.assign(make("div", "answer"), { innerHTML: html });
  for (const code of body.querySelectorAll("pre")) {
    const block = make("div", "code");
    code.replaceWith(block);
    code.tabIndex = 0;
    block.append(button("copy", ({ target }) => copy(code, target), "Copy"), code);
  }
  return body;
}

async function copy(code, pressed) {
  try {
    await navigator.clipboard.writeText(code.textContent.trimEnd());
  } catch {
    // Over plain HTTP, only localhost has the clipboard API.
    getSelection().selectAllChildren(code);
    document.execCommand("copy");
  }
  pressed.textContent = "Copied";
  setTimeout(() => pressed.textContent = "Copy", 2000);
}

function citation(cited, n) {
  const quote = cited.repeats ? "" : make("q", "note", cited.quote.replace(/^```.*/gm, ""));
  return button("citation", () => view(cited), `[${n + 1}] ${cited.place}`, quote);
}

function outcome(turn) {
  if (!turn.reply) {
    const note = make("span", turn.problem ? "error" : "note", turn.problem ?? "Stopped.");
    return [make("p", "status", note, button("", () => retry(turn), "Retry"))];
  }
  const { html, citations, nearest } = turn.reply;
  const heading = nearest.length ? make("p", "note", "Nearest passages") : "";
  return [formatted(html), heading, ...[...citations, ...nearest].map(citation)];
}

function add(turn) {
  const element = make("div", "turn", make("div", "question", turn.question), make("div", "reply", ...outcome(turn)));
  $("log").append(element);
  return element;
}

// The question stays at the top as the answer grows, until the reader scrolls.
function keepInView(element) {
  let left = null;
  return () => {
    if (left !== null && Math.abs(scroller.scrollTop - left) > 1) return;
    scroller.scrollTop = element.offsetTop;
    left = scroller.scrollTop;
  };
}

async function ask(question) {
  const earlier = turns.filter(turn => turn.reply).slice(-TURNS_SENT).flatMap(turn => [
    { role: "user", content: turn.question },
    { role: "assistant", content: turn.reply.text },
  ]);
  const turn = { question }, call = asking = new AbortController();
  turns.push(turn);
  save();
  const element = add(turn), reply = element.lastChild, scroll = keepInView(element);

  // Stop is here, away from Ask, so that a double click cannot hit it.
  const note = make("span", "note"), again = button("", () => retry(turn), "Retry");
  const status = make("p", "status", note, button("", () => call.abort(), "Stop"), again);
  let body = make("div", "answer"), heard = Date.now();
  const tick = () => {
    again.hidden = Date.now() - heard < STALLED_SECONDS * 1000;
    const doing = again.hidden ? body.hasChildNodes() ? "Writing…" : "Reading the documents…" : "Still waiting for the answer…";
    if (note.textContent !== doing) note.textContent = doing;
  };
  const clock = setInterval(tick, 500);
  reply.replaceChildren(body, status);
  $("send").ariaDisabled = true;
  tick();
  scroll();
  try {
    turn.reply = await answer([...earlier, { role: "user", content: question }], call.signal, ({ html }) => {
      body.replaceWith(body = formatted(html));
      heard = Date.now();
      scroll();
    });
    loadLibrary().catch(() => {}); // The key may have been given only now.
  } catch (error) {
    if (!call.signal.aborted) turn.problem = explain(error);
  }
  clearInterval(clock);
  reply.replaceChildren(turn.reply ? "" : body, ...outcome(turn));
  save();
  if (element.isConnected) scroll();
  if (asking === call) [asking, $("send").ariaDisabled] = [null, false];
}

function retry(turn) {
  asking?.abort();
  const n = turns.indexOf(turn);
  turns.splice(n, 1);
  $("log").children[n].remove();
  ask(turn.question);
}

function setDraft(text) {
  stored.set("draft", $("question").value = text);
  $("question").focus();
}

$("ask").onsubmit = event => {
  event.preventDefault();
  const question = $("question").value.trim();
  if (asking || !question) return;
  setDraft("");
  ask(question);
};
$("question").oninput = () => stored.set("draft", $("question").value);
$("question").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("ask").requestSubmit();
};
$("reset").onclick = () => {
  asking?.abort();
  turns = [];
  save();
  $("log").replaceChildren();
  $("question").focus();
};

setDraft(stored.get("draft") ?? "");
scroller.scrollTop = turns.map(add).at(-1)?.offsetTop ?? 0;
loadLibrary().catch(error => $("some").replaceChildren(make("p", "error", explain(error))));
