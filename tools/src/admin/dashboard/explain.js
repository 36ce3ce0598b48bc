// A dry run of one message through one route.

/** @import { Explanation } from "./types" */
import { describe, postToRoute } from "./api.js";
import { byId, control, empty, html, onSubmit, pill, show } from "./dom.js";
import { count } from "./format.js";

const OUTCOMES = {
  deliver: ["good", "Would be delivered"],
  filtered: ["warn", "Would be filtered"],
  dead_letter: ["bad", "Would be dead-lettered"],
};
/** Of thousands of rules, the last are shown, as those decide. */
const ITEMS_MAX = 200;

/** Only the latest request may draw. */
let latestRun = 0;
/** Whether the answer on the page is for the message on the page. */
let isAnswered = false;

/** Asks again, as the route or its rules may have changed. */
export const refresh = () => isAnswered && run();

/** Opens the view with this message. @param {string} route Empty for the one that is chosen. @param {string} message */
export function explain(route, message) {
  if (route) control("explain-route").value = route;
  control("explain-message").value = message;
  location.hash = "explain";
  run();
}

async function run() {
  const thisRun = ++latestRun;
  isAnswered = true;
  const parts = await postToRoute(control("explain-route").value, "explain", control("explain-message").value).then(
    (text) => answer(JSON.parse(text)),
    (error) => [html("p", { class: "notice bad" }, html("b", {}, "Cannot explain this"), describe(error))],
  );
  if (thisRun === latestRun) show("explanation", ...parts);
}

/** @param {Explanation} explanation */
function answer({ outcome, reason, deliveries, trace }) {
  const [tone, title] = OUTCOMES[outcome];
  const targets = deliveries.slice(0, ITEMS_MAX).map(({ binding, address }) =>
    html("p", {}, "to ", html("b", {}, binding), address && " at ", html("code", {}, address)));
  return [
    html("div", { class: `notice ${tone}` }, html("b", {}, title), reason, ...targets,
      deliveries.length > ITEMS_MAX && `and to ${count(deliveries.length - ITEMS_MAX)} more`),
    trace.length > ITEMS_MAX && html("p", { class: "muted" }, `The last ${ITEMS_MAX} of ${count(trace.length)} steps:`),
    html("ol", {}, ...trace.slice(-ITEMS_MAX).map(step)),
  ];
}

/** @param {Explanation["trace"][0]} step */
function step({ stage, name, verdict, checks }) {
  return html("li", { class: "step" },
    html("b", {}, name.startsWith(stage) ? name : `${stage} ${name}`),
    html("span", { class: "muted" }, verdict),
    ...checks.map(({ test, saw, holds }) => html("div", { class: "check" },
      holds ? pill("good", "yes") : pill("", "no"),
      html("span", {}, html("code", {}, test), html("span", { class: "muted" }, ` saw ${saw}`)))));
}

onSubmit("explain-form", run);
byId("explain-route").addEventListener("change", refresh);
byId("explain-message").addEventListener("input", () => {
  if (!isAnswered) return;
  [isAnswered, latestRun] = [false, latestRun + 1];
  show("explanation", empty("The message has changed. Press Explain."));
});
byId("explain-message").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
});
