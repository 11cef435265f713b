export const $ = id => document.getElementById(id);

// Strings become text nodes, so a question or a document is never parsed as HTML.
export function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className, dir: "auto" });
  element.append(...children);
  return element;
}

export function button(className, onclick, ...children) {
  return Object.assign(make("button", className, ...children), { type: "button", onclick });
}

// Kept until the tab is closed. Each path has its own, as one site may mount several assistants.
export const stored = {
  get(name) {
    try {
      return JSON.parse(sessionStorage.getItem(`${location.pathname}:${name}`));
    } catch {
      return null;
    }
  },
  set(name, value) {
    try {
      sessionStorage.setItem(`${location.pathname}:${name}`, JSON.stringify(value));
      return true;
    } catch {
      return false; // Storage is full, or turned off.
    }
  },
};
