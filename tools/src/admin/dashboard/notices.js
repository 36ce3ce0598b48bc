// The outcomes of the user's actions. They float over the page, so that they are seen and move nothing.

import { byId, html, onActions, show } from "./dom.js";

/** @param {string} action @param {string} label */
export const action = (action, label) => html("button", { "data-action": action, "data-id": action }, label);

/** @param {string} tone @param {string} text */
export function report(tone, text) {
  byId("outcome").className = `notice ${tone}`;
  show("outcome", html("span", {}, text), action("dismiss", "Dismiss"));
}

onActions("outcome", { dismiss: () => show("outcome") });
