// The dialog that shows one dead letter, and edits it.

/** @import { Entry } from "./types" */
import { describe, request } from "./api.js";
import { byId, confirmed, control, dialog, empty, html, show } from "./dom.js";
import { explain } from "./explain.js";
import { json, size } from "./format.js";
import * as redrive from "./redrive.js";

const SHOWN_BYTES_MAX = 1 << 20;
/** The message is an entry's last member. It is cut out as text, which keeps its numbers exact. */
const MESSAGE_START = ',"message":';
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

let openId = "";

/** @param {Entry} entry @param {(id: string) => unknown} remove */
export async function open(entry, remove) {
  const [box, route] = [dialog("letter"), control("letter-route")];
  const facts = Object.entries({
    Reason: entry.reason, Time: TIME.format(new Date(entry.time)), Route: entry.route, Binding: entry.binding, Source: entry.source,
    Address: entry.address, Stage: entry.stage, Attempts: String(entry.attempts), Payload: size(entry.payload_bytes),
  });
  /** `show` takes the nodes that it is given apart, so each call needs its own. @param {Element | null} below */
  const showFacts = (below) => show("letter-body",
    html("dl", {}, ...facts.flatMap(([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : []))), below);
  openId = entry.id;
  route.value = entry.route;
  setEditing(false);
  show("letter-title", `Dead letter ${entry.id}`);
  showFacts(empty("Loading…"));
  control("letter-explain").disabled = control("letter-edit").disabled = true;
  byId("letter-redrive").onclick = () => {
    box.close();
    redrive.start({ ids: [entry.id] }, route.value && route.value !== entry.route ? route.value : undefined);
  };
  byId("letter-delete").onclick = async () => {
    if (!(await confirmed(`Delete dead letter ${entry.id}? Its message cannot be brought back.`, "Delete"))) return;
    box.close();
    remove(entry.id);
  };
  byId("letter-save").onclick = () => save(entry.id, remove);
  if (!box.open) box.showModal();

  if (entry.payload_bytes > SHOWN_BYTES_MAX) {
    return showFacts(empty(`It is too large for this page. \`shardbridge dlq show ${entry.id}\` prints it.`));
  }
  try {
    const text = await request("GET", `dlq/${encodeURIComponent(entry.id)}`);
    if (openId !== entry.id) return;
    const message = text.slice(text.indexOf(MESSAGE_START) + MESSAGE_START.length, text.lastIndexOf("}"));
    showFacts(json(message));
    control("letter-explain").disabled = control("letter-edit").disabled = false;
    byId("letter-explain").onclick = () => {
      box.close();
      explain(route.value, message);
    };
    byId("letter-edit").onclick = () => {
      // Not indented, as a payload is its JSON text byte for byte.
      control("letter-message").value = message;
      showFacts(null);
      setEditing(true);
    };
  } catch (error) {
    if (openId === entry.id) showFacts(empty(`Cannot show the message: ${describe(error)}`));
  }
}

/** Saves the edited message, and opens the entry that it has become. @param {string} id @param {(id: string) => unknown} remove */
async function save(id, remove) {
  try {
    const saved = JSON.parse(await request("PUT", `dlq/${encodeURIComponent(id)}`, control("letter-message").value));
    dispatchEvent(new Event("dlq-changed"));
    const entry = JSON.parse(await request("GET", `dlq/${saved.id}`));
    if (openId === id && dialog("letter").open) await open(entry, remove);
  } catch (error) {
    show("letter-error", `Cannot save: ${describe(error)}`);
  }
}

/** An edit that is not saved must not seem to be what is redriven. @param {boolean} isEditing */
function setEditing(isEditing) {
  for (const id of ["letter-message", "letter-save"]) byId(id).hidden = !isEditing;
  for (const id of ["letter-edit", "letter-explain", "letter-route", "letter-redrive"]) byId(id).hidden = isEditing;
  show("letter-error");
}

byId("letter-close").addEventListener("click", () => dialog("letter").close());
