// The server keeps no conversation, so the latest messages go with each question.
const MESSAGES_SENT = 40;
const $ = id => document.getElementById(id);
const scroller = document.querySelector("main");
let messages = [], asking = null;

// Strings become text nodes. Nothing from a question, a model or a document is parsed as HTML.
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className, dir: "auto" });
  element.append(...children);
  return element;
}

// Fenced code, also while its end has yet to come, and `code` within prose.
function formatted(text) {
  const parts = text.split(/^[ \t]*(`{3,}|~{3,})[^`\n]*\n([^]*?)(?:^[ \t]*\1[`~]*[ \t]*$|(?![^]))/m);
  return parts.flatMap((part, n) => {
    if (n % 3 === 1 || !part.trim()) return [];
    if (n % 3 === 2) return make("pre", "", part.trimEnd());
    const pieces = part.replace(/^\n+|\n+$/g, "").split(/`([^`\n]+)`/);
    return make("p", "", ...pieces.map((piece, i) => i % 2 ? make("code", "", piece) : piece));
  });
}

function citation({ source, title, page, heading, quote, text }, n, answer) {
  const place = new Set([source, page ? `page ${page}` : heading || title].filter(Boolean));
  const start = text.indexOf(quote), end = start + quote.length;
  const marked = start < 0 ? [text] : [text.slice(0, start), make("mark", "", quote), text.slice(end)];
  const summary = make("summary", "", `[${n + 1}] ${[...place].join(", ")}`);
  if (!answer.includes(quote)) summary.append(make("q", "note", quote));
  const box = make("details", "", summary, make("blockquote", "", ...marked));
  box.ontoggle = () => box.open && box.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  return box;
}

async function askForKey() {
  $("why").textContent = sessionStorage.iclKey ? "That key is wrong. Enter the server's key." : "Enter the server's key.";
  $("unlock").returnValue = $("key").value = "";
  $("unlock").showModal();
  await new Promise(closed => $("unlock").onclose = closed);
  if ($("unlock").returnValue) sessionStorage.iclKey = $("key").value.trim();
  return $("unlock").returnValue;
}

async function request(path, options = {}) {
  const headers = { "content-type": "application/json" };
  if (sessionStorage.iclKey) headers.authorization = `Bearer ${sessionStorage.iclKey}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401 && await askForKey()) return request(path, options);
  if (response.ok) return response;
  const failure = await response.json().catch(() => null);
  throw new Error(failure?.error?.message ?? `The server answered ${response.status}.`);
}

// Gives the last chunk, which holds the citations, and the whole text.
async function readStream(response, onText) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = "", unread = ""; ; onText(text)) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The answer was cut off.");
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      if (chunk.choices[0].finish_reason) return [chunk, text];
      text += chunk.choices[0].delta.content;
    }
  }
}

async function ask(question) {
  const reply = make("div", "reply"), asked = { role: "user", content: question };
  const show = (...parts) => {
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    reply.replaceChildren(...parts);
    if (following) scroller.scrollTop = scroller.scrollHeight;
  };
  $("log").append(make("div", "question", question), reply);
  const busy = now => [reply.ariaBusy, $("send").hidden, $("stop").hidden] = [now, now, !now];
  busy(true);
  scroller.scrollTop = scroller.scrollHeight;
  asking = new AbortController();
  try {
    const body = JSON.stringify({ messages: [...messages.slice(-MESSAGES_SENT), asked], stream: true });
    const response = await request("v1/chat/completions", { method: "POST", body, signal: asking.signal });
    const [{ answer, citations, nearest }, whole] = await readStream(response, text => show(...formatted(text)));
    const text = answer ?? whole.split("\n\n")[0];
    const passages = [...citations, ...nearest].map((cited, n) => citation(cited, n, text));
    show(...formatted(text), nearest.length ? make("p", "note", "Nearest passages") : "", ...passages);
    messages.push(asked, { role: "assistant", content: text });
  } catch (error) {
    const stopped = asking.signal.aborted;
    const problem = error instanceof TypeError ? "The server cannot be reached." : error.message;
    show(...reply.childNodes, stopped ? make("p", "note", "Stopped.") : make("p", "error", problem));
    if (!stopped) $("question").value ||= question;
  }
  asking = null;
  busy(false);
}

$("ask").onsubmit = event => {
  event.preventDefault();
  const question = $("question").value.trim();
  if (asking || !question) return;
  $("question").value = "";
  $("question").focus();
  ask(question);
};
$("question").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("ask").requestSubmit();
};
$("stop").onclick = () => {
  asking?.abort();
  $("question").focus();
};
$("reset").onclick = () => {
  $("stop").onclick();
  messages = [];
  $("log").replaceChildren();
};
