// The box in which messages are written and edited. Its draft outlasts a reload.
import { byId, fitToText, iconButton, isSubmitKey, onAction, patchChildren } from "./dom.js";
import { onFiles, readText } from "./files.js";
import { readLocal, writeLocal } from "./local.js";
import { fileChip } from "./message.js";
import { messageOf, warn } from "./notices.js";

const FILE_LIMIT_BYTES = 1 << 20;
const MOST_FILES = 16;

/**
 * While it replaces the message `editing`, what had been typed before waits in `shelved`.
 * @typedef {{content: string, files: Attachment[], editing?: string, original?: string, shelved?: Draft}} Draft
 */

const form = byId("composer", HTMLFormElement);
const input = byId("input", HTMLTextAreaElement);
const picker = byId("attach-files", HTMLInputElement);
let key = "";
/** @type {Draft} */
let draft = emptyDraft();

/** @returns {Draft} */
function emptyDraft() {
  return { content: "", files: [] };
}

// For this tab, which other tabs cannot touch; and for after it has been closed.
function keep(name = key, kept = draft) {
  for (const area of /** @type {const} */ (["sessionStorage", "localStorage"]))
    writeLocal(name, kept.content || kept.files.length || kept.editing ? kept : null, area);
}

function show() {
  input.value = draft.content;
  fitToText(input);
  byId("editing", HTMLElement).hidden = !draft.editing;
  patchChildren(
    byId("attachments", HTMLElement),
    draft.files.map((file, i) =>
      fileChip(file, iconButton("close", `Remove ${file.name}`, { "data-index": i })),
    ),
  );
}

/** @param {Draft} next */
function change(next) {
  draft = next;
  keep();
  show();
}

/** @param {string} id of a conversation, or "" for one that has yet to begin */
export function openDraft(id) {
  key = `draft.${id}`;
  draft = readLocal(key, "sessionStorage") ?? readLocal(key) ?? emptyDraft();
  show();
}

export function focusComposer() {
  input.focus();
}

function mayDropEdit() {
  return (
    !draft.editing ||
    draft.content === draft.original ||
    confirm("Discard your changes to this message?")
  );
}

/** @param {Message} message */
export function startEditing({ id, content, files }) {
  if (!mayDropEdit()) return;
  change({
    content,
    files: [...files],
    editing: id,
    original: content,
    shelved: draft.editing ? draft.shelved : draft,
  });
  input.focus();
}

function cancelEditing() {
  if (draft.editing && mayDropEdit()) change(draft.shelved ?? emptyDraft());
  input.focus();
}

/**
 * @param {boolean} isBusy
 * @param {ToolCall} [call] that waits for its result
 */
export function showComposer(isBusy, call) {
  const stop = byId("stop", HTMLButtonElement);
  if (!isBusy && document.activeElement === stop) input.focus();
  stop.hidden = !isBusy;
  byId("send", HTMLButtonElement).hidden = isBusy;
  input.placeholder = call ? `Type the result of ${call.name}` : "Write a message";
}

/**
 * @param {(draft: Draft) => Promise<boolean> | undefined} send returns nothing if it cannot take
 *   the draft now, and otherwise whether it is stored
 */
export function onSend(send) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [sent, sentKey] = [draft, key];
    const storing = (sent.content.trim() || sent.files.length > 0) && send(sent);
    if (!storing) return;
    draft = sent.shelved ?? emptyDraft();
    show();
    input.focus();
    // The kept copy goes only once the conversation has it.
    if (!(await storing)) return;
    if (sentKey !== key) keep(sentKey, emptyDraft());
    keep();
  });
}

/** @param {File[]} files */
async function attach(files) {
  for (const file of files) {
    try {
      if (draft.files.length >= MOST_FILES)
        throw new Error(`a message takes at most ${MOST_FILES} files`);
      const text = await readText(file, FILE_LIMIT_BYTES);
      change({ ...draft, files: [...draft.files, { name: file.name, text }] });
    } catch (error) {
      warn(`${file.name} was not attached: ${messageOf(error)}.`);
    }
  }
}

input.addEventListener("input", () => {
  draft.content = input.value;
  keep();
  fitToText(input);
});
input.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) cancelEditing();
  // A keyboard on a screen has no other way to start a line.
  if (!isSubmitKey(event) || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  form.requestSubmit();
});
input.addEventListener("paste", (event) => {
  const data = event.clipboardData;
  if (data && !data.types.includes("text/plain")) attach([...data.files]);
});
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  byId("chat", HTMLElement).addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
onFiles(picker, attach);
onAction(form, {
  attach: () => picker.click(),
  cancel: cancelEditing,
  close: (button) => {
    change({ ...draft, files: draft.files.toSpliced(Number(button.dataset.index), 1) });
    input.focus();
  },
});
