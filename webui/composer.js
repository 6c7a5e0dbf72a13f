// The box in which messages are written and edited. Its draft outlasts a reload.
import { ask } from "./api.js";
import { newId } from "./conversation.js";
import { cancelDictation, finishDictation, isDictating, startDictation } from "./dictation.js";
import { byId, fitToText, iconButton, isSubmitKey, onAction, patchChildren } from "./dom.js";
import { onFiles, readText } from "./files.js";
import { AREAS, readLocal, writeLocal } from "./local.js";
import { fileChip } from "./message.js";
import { announce, copy, messageOf, notify, warn } from "./notices.js";
import { checkPixels, headOf, limitPassedBy, PICTURE_FORMATS, readPicture } from "./pictures.js";
import { isSound } from "./sounds.js";
import { chosenModel, slotOf, statusNews } from "./status.js";
import { conversations, loadPicture, savePicture } from "./store.js";
import { renderPicture, thumbnailNews } from "./thumbnails.js";
import {
  awaitsTranscript,
  retryTranscription,
  transcribe,
  transcriptNews,
} from "./transcription.js";

const FILE_LIMIT_BYTES = 1 << 20;
const MOST_FILES = 16;

const form = byId("composer", HTMLFormElement);
const input = byId("input", HTMLTextAreaElement);
const picker = byId("attach-files", HTMLInputElement);
let key = "";
/** @type {Draft} */
let draft = emptyDraft();
/** @type {Promise<boolean> | undefined} while files are being read: whether all were taken */
let attaching;
let askedModel = ""; // with its status, since only an open model is known to take pictures or not

/** @returns {Draft} */
function emptyDraft() {
  return { content: "", files: [], pictures: [] };
}

/**
 * @param {Partial<Draft> | null} stored which lacks `pictures` if version 1 wrote it
 * @returns {Draft}
 */
function completed(stored) {
  return { ...emptyDraft(), ...stored, shelved: stored?.shelved && completed(stored.shelved) };
}

/** @param {string} name */
function readDraft(name) {
  return completed(readLocal(name, "sessionStorage") ?? readLocal(name));
}

/** @param {Draft} some */
function hasAttachments({ files, pictures }) {
  return files.length + pictures.length > 0;
}

// For this tab, which other tabs cannot touch; and for after it has been closed.
function keep(name = key, kept = draft) {
  for (const area of AREAS)
    writeLocal(name, kept.content || hasAttachments(kept) || kept.editing ? kept : null, area);
}

// It only warns: the server decides, and the user may yet choose another model.
async function showWhetherModelSees() {
  const name = chosenModel();
  const model = name && draft.pictures.length ? `${name} ${slotOf(name)?.status}` : "";
  if (model === askedModel) return;
  askedModel = model;
  const note = byId("text-only", HTMLElement);
  note.textContent = "";
  if (!model) return;
  const properties = await ask(`props?model=${encodeURIComponent(name)}`).catch(() => null);
  if (model === askedModel && properties?.modalities?.vision === false)
    note.textContent = `${name} reads only text. Choose another model for pictures.`;
}

function showAttachments() {
  /** @param {"files" | "pictures"} list @param {number} i */
  const remover = (list, i) =>
    iconButton("close", `Remove ${draft[list][i].name}`, { "data-list": list, "data-index": i });
  patchChildren(byId("attachments", HTMLElement), [
    ...draft.pictures.map((picture, i) => renderPicture(picture, remover("pictures", i))),
    ...draft.files.map((file, i) => fileChip(file, remover("files", i))),
  ]);
  showWhetherModelSees();
}

function show() {
  input.value = draft.content;
  fitToText(input);
  byId("editing", HTMLElement).hidden = !draft.editing;
  showAttachments();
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
  draft = readDraft(key);
  show();
}

export function focusComposer() {
  input.focus();
}

function mayDropEdit() {
  return (
    !draft.editing ||
    (draft.content === draft.original && !draft.hasNewAttachments) ||
    confirm("Discard your changes to this message?")
  );
}

/** @param {Message} message */
export function startEditing({ id, content, files, pictures }) {
  if (!mayDropEdit()) return;
  change({
    content,
    files: [...files],
    pictures: [...pictures],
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
    const sentKey = key;
    // A message waits for its files, and stays if one of them is refused or is sound.
    while (attaching) if (!(await attaching) || key !== sentKey) return;
    // Nothing that was heard is sent before the user could read it.
    if (isDictating()) {
      finishDictation();
      return;
    }
    if (awaitsTranscript(key)) {
      notify("Not sent, since a transcript for this message is on its way.");
      return;
    }
    const sent = draft;
    const storing = (sent.content.trim() || hasAttachments(sent)) && send(sent);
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

/**
 * @param {File} file
 * @param {Blob} blob its bytes
 * @param {Draft} target
 * @returns {Promise<Picture>}
 */
async function takePicture(file, blob, target) {
  const others = await Promise.all(target.pictures.map(({ id }) => loadPicture(id)));
  const limit = limitPassedBy([...others, blob]);
  if (limit) throw new Error(`a request takes at most ${limit}`);
  await checkPixels(blob);
  const id = newId();
  await savePicture(id, blob);
  return { id, name: file.name };
}

/**
 * @param {File} file
 * @param {Draft} target
 * @returns {Promise<Attachment>}
 */
async function takeText(file, target) {
  if (file.type === "image/svg+xml" || /\.svg$/i.test(file.name))
    throw new Error(`a picture must be ${PICTURE_FORMATS}. To attach its source, name it .txt`);
  // Before its size, which is not what is wrong with a photo in HEIC.
  if ((await headOf(file)).includes("\0"))
    throw new Error(`it is not text in UTF-8, nor sound, nor a picture in ${PICTURE_FORMATS}`);
  if (target.files.length >= MOST_FILES)
    throw new Error(`a message takes at most ${MOST_FILES} text files`);
  return { name: file.name, text: await readText(file, FILE_LIMIT_BYTES) };
}

/**
 * @param {File} file
 * @param {string} name of the draft, which may no longer be the open one when the file is read
 * @returns {Promise<boolean>} whether it is in the draft now
 */
async function attachTo(file, name) {
  const target = () => (name === key ? draft : readDraft(name));
  try {
    const blob = await readPicture(file);
    if (!blob && (await isSound(file))) {
      transcribe(file, name);
      return false;
    }
    const taken = await (blob ? takePicture(file, blob, target()) : takeText(file, target()));
    const changed = target();
    if ("text" in taken) changed.files.push(taken);
    else changed.pictures.push(taken);
    if (changed.editing) changed.hasNewAttachments = true;
    keep(name, changed);
    showAttachments();
    announce(`Attached ${file.name}`);
    return true;
  } catch (error) {
    warn(`${file.name} was not attached: ${messageOf(error)}.`);
    return false;
  }
}

/**
 * One after the other, so that they keep their order.
 * @param {File[]} files
 */
async function attach(files) {
  const [name, earlier] = [key, attaching];
  const attachAll = async () => {
    let areAllTaken = (await earlier) ?? true;
    for (const file of files) areAllTaken = (await attachTo(file, name)) && areAllTaken;
    return areAllTaken;
  };
  const own = (attaching = attachAll());
  await own;
  if (attaching === own) attaching = undefined;
}

/**
 * An office program adds a picture of the text that was copied, and there the text is meant. A file
 * manager adds the files' names or paths, and there the files are meant.
 * @param {DataTransfer} data
 */
function pastedFiles(data) {
  const files = [...data.files];
  const lines = data.getData("text/plain").match(/[^\r\n]+/g) ?? [];
  return lines.every((line) => files.some(({ name }) => line.endsWith(name))) ? files : [];
}

/**
 * What goes between two texts, so that their words stay apart.
 * @param {string} before
 * @param {string} after
 */
function spaceBetween(before, after) {
  return /[^\s([]/.test(before.slice(-1)) && /^[^\s.,;:!?)\]]/.test(after) ? " " : "";
}

/**
 * At the cursor or after the selection, which stays. A draft that is not open gets it at its end.
 * @param {{text: string, draft: string}} transcript
 */
function insertTranscript({ text, draft: name }) {
  const id = name.slice("draft.".length);
  const isDeleted = id && !conversations.has(id);
  if (name !== key && !isDeleted) {
    const other = readDraft(name);
    other.content += spaceBetween(other.content, text) + text;
    keep(name, other);
    notify(`The transcript is in the draft of ${conversations.get(id)?.title ?? "a new chat"}.`);
    return;
  }
  const { value, selectionEnd: at } = input;
  const spaced =
    spaceBetween(value.slice(0, at), text) + text + spaceBetween(text, value.slice(at));
  input.setRangeText(spaced, at, at, "end");
  input.dispatchEvent(new Event("input"));
  if (at === value.length) input.scrollTop = input.scrollHeight;
  announce(`Transcribed: ${text.slice(0, 2000)}`);
}

// On a phone the focus would cover half of the page with a keyboard.
export function offerComposer() {
  if (matchMedia("(pointer: fine)").matches) input.focus();
}

function discardRecording() {
  cancelDictation();
  offerComposer();
}

input.addEventListener("input", () => {
  draft.content = input.value;
  keep();
  fitToText(input);
});
input.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && !isDictating()) cancelEditing();
  // A keyboard on a screen has no other way to start a line.
  if (!isSubmitKey(event) || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  form.requestSubmit();
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing && isDictating()) discardRecording();
});
input.addEventListener("paste", (event) => {
  const files = event.clipboardData ? pastedFiles(event.clipboardData) : [];
  if (!files.length) return;
  event.preventDefault();
  attach(files);
});
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  byId("chat", HTMLElement).addEventListener(type, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attach([...event.dataTransfer.files]);
  });
}
onFiles(picker, attach);
thumbnailNews.addEventListener("change", showAttachments);
statusNews.addEventListener("change", showWhetherModelSees);
transcriptNews.addEventListener("text", (event) =>
  insertTranscript(/** @type {CustomEvent} */ (event).detail),
);
onAction(form, {
  dictate: () => {
    if (isDictating()) {
      finishDictation();
      offerComposer();
    } else startDictation(key);
  },
  "discard-recording": discardRecording,
  retry: (button) => {
    retryTranscription(button, key);
    offerComposer();
  },
  "copy-draft": () => copy(draft.content),
  attach: () => picker.click(),
  cancel: cancelEditing,
  close: (button) => {
    const list = button.dataset.list === "pictures" ? "pictures" : "files";
    change({ ...draft, [list]: draft[list].toSpliced(Number(button.dataset.index), 1) });
    input.focus();
  },
});
