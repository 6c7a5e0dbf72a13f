// All conversations: in memory, and in IndexedDB. A save merges with what is stored, so that two
// tabs do not undo each other. Pictures have a table of their own, and are written once.
import { merge, picturesOf } from "./conversation.js";
import { AREAS, localNames, readLocal, writeLocal } from "./local.js";
import { messageOf, warn } from "./notices.js";

const VERSION = 2; // the first had no pictures
const TABLE = "conversations";
const PICTURES = "pictures";
// A picture that nothing here uses may yet be in a draft that only another tab knows.
const UNUSED_PICTURE_MS = 7 * 24 * 3600 * 1000;

/** @type {Map<string, Conversation>} */
export const conversations = new Map();
export const storeNews = new EventTarget();
export const pictureNews = new EventTarget(); // its `detail` is the id of one that came or went
/** @type {Map<string, Blob>} those that the database does not have, or not yet */
const unstoredPictures = new Map();
const otherTabs = new BroadcastChannel("pagoda");
/** @type {IDBDatabase | undefined} */
let database;

function tell() {
  storeNews.dispatchEvent(new Event("change"));
}

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * @param {string} name of the table
 * @param {(table: IDBObjectStore) => void} change
 * @returns {Promise<boolean>} whether it was stored
 */
async function write(name, change) {
  try {
    if (!database) throw new Error("its database is closed");
    const transaction = database.transaction(name, "readwrite");
    change(transaction.objectStore(name));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return true;
  } catch (error) {
    warn(
      `The browser could not store a change (${messageOf(error)}). Export your chats to keep them.`,
    );
    return false;
  }
}

/**
 * @param {string} id
 * @param {(table: IDBObjectStore) => void} change
 */
async function writeConversation(id, change) {
  const isStored = await write(TABLE, change);
  if (isStored) otherTabs.postMessage(id);
  return isStored;
}

/** @param {Conversation} conversation */
function takeIn(conversation) {
  // Version 1 is migrated as it is read: rewriting all of it at once could fail on a full disk.
  for (const message of conversation.messages) message.pictures ??= [];
  const own = conversations.get(conversation.id) ?? conversation;
  if (own !== conversation) merge(own, conversation);
  conversations.set(own.id, own);
  return own;
}

/** @param {Conversation} conversation */
export function save(conversation) {
  const own = takeIn(conversation);
  tell();
  return writeConversation(own.id, (table) => {
    const request = table.get(own.id);
    request.onsuccess = () => {
      if (request.result) merge(own, request.result);
      if (conversations.has(own.id)) table.put(own);
    };
  });
}

/** @param {string} id */
export async function remove(id) {
  const conversation = conversations.get(id);
  const pictures = conversation ? picturesOf(conversation) : [];
  conversations.delete(id);
  for (const area of AREAS) {
    pictures.push(...picturesOfDraft(readLocal(`draft.${id}`, area)));
    writeLocal(`draft.${id}`, null, area);
  }
  tell();
  if (await writeConversation(id, (table) => table.delete(id)))
    await removeUnusedPictures(pictures.map((picture) => picture.id));
}

/**
 * If the database refuses it, it still lasts as long as the page.
 * @param {string} id
 * @param {Blob} blob
 */
export async function savePicture(id, blob) {
  unstoredPictures.set(id, blob);
  pictureNews.dispatchEvent(new CustomEvent("change", { detail: id }));
  const isStored = await write(PICTURES, (table) => table.put({ id, added: Date.now(), blob }));
  if (isStored) unstoredPictures.delete(id);
  return isStored;
}

/**
 * @param {string} id
 * @returns {Promise<{added: number, blob: Blob} | undefined>}
 */
async function storedPicture(id) {
  try {
    return (
      database && (await resultOf(database.transaction(PICTURES).objectStore(PICTURES).get(id)))
    );
  } catch {
    return undefined; // a newer page has closed the database
  }
}

/**
 * @param {string} id
 * @returns {Promise<Blob | undefined>}
 */
export async function loadPicture(id) {
  return unstoredPictures.get(id) ?? (await storedPicture(id))?.blob;
}

/**
 * @param {Partial<Draft> | null | undefined} draft
 * @returns {Picture[]}
 */
function picturesOfDraft(draft) {
  return draft ? [...(draft.pictures ?? []), ...picturesOfDraft(draft.shelved)] : [];
}

/**
 * Removes those of `ids` that no conversation and no draft has.
 * @param {string[]} ids
 */
async function removeUnusedPictures(ids, addedBefore = Infinity) {
  if (!ids.length) return;
  const drafts = AREAS.flatMap((area) =>
    localNames("draft.", area).map((name) => readLocal(name, area)),
  );
  const used = [
    ...[...conversations.values()].flatMap(picturesOf),
    ...drafts.flatMap(picturesOfDraft),
  ];
  const unused = new Set(ids);
  for (const { id } of used) unused.delete(id);
  for (const id of unused) {
    if (((await storedPicture(id))?.added ?? 0) >= addedBefore) continue;
    unstoredPictures.delete(id);
    await write(PICTURES, (table) => table.delete(id));
    pictureNews.dispatchEvent(new CustomEvent("change", { detail: id }));
  }
}

/**
 * For a page that is closing, which IndexedDB no longer serves. The next page saves it.
 * @param {Conversation} conversation
 * @param {Message} answer
 */
export function rescue(conversation, answer) {
  const ended = { ...answer, ending: answer.ending || "interrupted", updated: answer.updated + 1 };
  const question = conversation.messages.filter((message) => message.id === answer.parent);
  // Less, if there is no room for all.
  for (const messages of [[...question, ended], [{ ...ended, tokens: "" }]]) {
    if (writeLocal(`rescued.${answer.id}`, { ...conversation, messages })) return;
  }
}

export async function openStore() {
  try {
    const request = indexedDB.open("pagoda", VERSION);
    request.onupgradeneeded = ({ oldVersion }) => {
      if (oldVersion < 1) request.result.createObjectStore(TABLE, { keyPath: "id" });
      if (oldVersion < 2) request.result.createObjectStore(PICTURES, { keyPath: "id" });
    };
    database = await resultOf(request);
    database.onversionchange = () => database?.close();
    (await resultOf(database.transaction(TABLE).objectStore(TABLE).getAll())).forEach(takeIn);
    for (const name of localNames("rescued.")) {
      const part = readLocal(name);
      const fits = part && (conversations.has(part.id) || !part.messages[0].parent);
      if (!fits || (await save(part))) writeLocal(name, null);
    }
    const ids = await resultOf(database.transaction(PICTURES).objectStore(PICTURES).getAllKeys());
    await removeUnusedPictures(ids.map(String), Date.now() - UNUSED_PICTURE_MS);
  } catch (error) {
    warn(
      `The browser's stored chats cannot be opened (${messageOf(error)}). New ones will not be kept.`,
    );
  }
  tell();
}

otherTabs.onmessage = async (/** @type {MessageEvent<string>} */ { data: id }) => {
  if (!database) return;
  const stored = await resultOf(database.transaction(TABLE).objectStore(TABLE).get(id));
  if (stored) takeIn(stored);
  else conversations.delete(id);
  tell();
};
