import { $, stored } from "./elements.js";

// The API's messages are for programmers. These are for the reader, by the failure's code.
const TOO_LONG = "That question is too long. Please shorten it.";
const PROBLEMS = {
  invalid_api_key: "This assistant needs a key. Ask whoever runs it.",
  question_too_long: TOO_LONG,
  body_too_large: TOO_LONG,
  context_length_exceeded: TOO_LONG,
  queue_full: "The assistant is busy. Try again in a moment.",
  model_unavailable: "The assistant cannot answer just now. Try again in a minute.",
  model_failed: "The assistant could not write an answer. Try again, or ask in other words.",
  index_unavailable: "The documents cannot be read just now. Try again in a minute.",
  no_document: "That document has changed or gone.",
  unreachable: "The assistant cannot be reached. Check your connection, and try again.",
};
const UNKNOWN = "Something went wrong. If it happens again, tell whoever runs this assistant.";

const failure = code => Object.assign(new Error(code), { code });
export const explain = error => PROBLEMS[error instanceof TypeError ? "unreachable" : error.code] ?? UNKNOWN;

let key = stored.get("key"), keyDialog = null;

// Whether a key was given. Requests that are refused together share one dialog.
function askForKey() {
  return keyDialog ??= new Promise(resolve => {
    $("why").textContent = key ? "That key is wrong. Enter the key." : "This assistant needs a key. Enter the key.";
    $("unlock").returnValue = $("key").value = "";
    $("unlock").onclose = () => {
      stored.set("key", key = $("unlock").returnValue ? $("key").value.trim() : null);
      keyDialog = null;
      resolve(key !== null);
    };
    $("unlock").showModal();
  });
}

export async function request(path, options = {}) {
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(`page/${path}`, { ...options, headers });
  if (response.status === 401 && await askForKey()) return request(path, options);
  if (response.ok) return response;
  throw failure((await response.json().catch(() => null))?.error?.code);
}

// Each line holds the answer so far. The last one, which is returned, has the citations too.
export async function answer(messages, signal, onUpdate) {
  const response = await request("answer", { method: "POST", body: JSON.stringify({ messages }), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw failure("unreachable");
    const lines = (unread + value).split("\n");
    unread = lines.pop();
    for (const update of lines.map(line => JSON.parse(line))) {
      if (update.error) throw failure(update.error.code);
      if (update.citations) return update;
      onUpdate(update);
    }
  }
}
