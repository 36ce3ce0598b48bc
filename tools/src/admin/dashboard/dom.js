// Building and updating the page. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/** Controls other than tab and newline, and the marks that reorder text. */
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  /** @param {string} unseen */
  const spelled = (unseen) => `\\u${unseen.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child.replace(UNSEEN, spelled)) : child));
}

/** @param {string} namespace */
function builder(namespace) {
  /** @param {string} tag @param {Attributes} attributes @param {Child[]} children @returns {Element} */
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
    }
    element.append(...nodes(children));
    return element;
  };
}

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id Of an input, a select, a text area or a button. */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
export const dialog = (id) => /** @type {HTMLDialogElement} */ (byId(id));

/**
 * Makes these the children of an element, in place, so that focus, selection and animations survive.
 * @param {string} id @param {Child[]} children
 */
export const show = (id, ...children) => patch(byId(id), nodes(children));

/** @param {Node} parent @param {Node[]} wanted */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) {
      parent.appendChild(node);
    } else if (old instanceof Element && node instanceof Element && isSameThing(old, node)) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...node.childNodes]);
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/** A button that has the focus must not come to stand for another route. @param {Element} old @param {Element} node */
const isSameThing = (old, node) => old.tagName === node.tagName && old.getAttribute("data-id") === node.getAttribute("data-id");

/**
 * Handles clicks on whatever has a `data-action` inside an element.
 * @param {string} id @param {Record<string, (id: string) => unknown>} actions Each gets the `data-id`.
 */
export function onActions(id, actions) {
  byId(id).addEventListener("click", (event) => {
    const source = /** @type {Element} */ (event.target).closest("[data-action]");
    if (source) actions[source.getAttribute("data-action") ?? ""](source.getAttribute("data-id") ?? "");
  });
}

/** @param {string} id @param {() => unknown} handle */
export function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle();
  });
}

/**
 * Sets the options of a select or a data list, and keeps the choice.
 * @param {string} id @param {string[]} values @param {string} [none] The label of a first option, whose value is empty.
 */
export function offer(id, values, none) {
  const chosen = control(id).value;
  show(id, none && html("option", { value: "" }, none), ...values.map((value) => html("option", { value }, value)));
  if (values.includes(chosen)) control(id).value = chosen;
}

/** @param {string} text */
export const empty = (text) => html("p", { class: "empty" }, text);

/** @param {string} tone @param {string} text */
export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

/** @param {Child[]} cells @param {Attributes} attributes */
export const row = (cells, attributes = {}) => html("tr", attributes, ...cells.map((cell) => html("td", {}, cell)));

/** @param {string[]} headings @param {Element[]} rows @param {Attributes} attributes */
export function table(headings, rows, attributes = {}) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html("table", attributes, html("thead", {}, head), html("tbody", {}, ...rows));
}

/** Buttons for the actions `previous` and `next`. @param {string} place @param {boolean} hasPrevious @param {boolean} hasNext */
export function pager(place, hasPrevious, hasNext) {
  return (hasPrevious || hasNext) && html("footer", {},
    html("span", { class: "muted" }, place),
    html("button", { "data-action": "previous", disabled: !hasPrevious }, "Previous"),
    html("button", { "data-action": "next", disabled: !hasNext }, "Next"));
}

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
export function confirmed(question, verb) {
  const box = dialog("confirm");
  show("confirm-question", question);
  show("confirm-yes", verb);
  box.showModal();
  return new Promise((resolve) => {
    /** @param {boolean} isConfirmed */
    const answer = (isConfirmed) => () => {
      box.close();
      resolve(isConfirmed);
    };
    byId("confirm-yes").onclick = answer(true);
    byId("confirm-no").onclick = box.oncancel = answer(false);
  });
}
