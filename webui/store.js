// All conversations: in memory, and in IndexedDB. A save merges with what is stored, so that two
// tabs do not undo each other.
import { FORMAT, merge } from "./conversation.js";
import { localNames, readLocal, writeLocal } from "./local.js";
import { messageOf, warn } from "./notices.js";

const TABLE = "conversations";

/** @type {Map<string, Conversation>} */
export const conversations = new Map();
export const storeNews = new EventTarget();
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
 * @param {string} id
 * @param {(table: IDBObjectStore) => void} change
 * @returns {Promise<boolean>} whether it was stored
 */
async function write(id, change) {
  try {
    if (!database) throw new Error("its database is closed");
    const transaction = database.transaction(TABLE, "readwrite");
    change(transaction.objectStore(TABLE));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    otherTabs.postMessage(id);
    return true;
  } catch (error) {
    warn(
      `The browser could not store a change (${messageOf(error)}). Export your chats to keep them.`,
    );
    return false;
  }
}

/** @param {Conversation} conversation */
function takeIn(conversation) {
  const own = conversations.get(conversation.id) ?? conversation;
  if (own !== conversation) merge(own, conversation);
  conversations.set(own.id, own);
  return own;
}

/** @param {Conversation} conversation */
export function save(conversation) {
  const own = takeIn(conversation);
  tell();
  return write(own.id, (table) => {
    const request = table.get(own.id);
    request.onsuccess = () => {
      if (request.result) merge(own, request.result);
      if (conversations.has(own.id)) table.put(own);
    };
  });
}

/** @param {string} id */
export function remove(id) {
  conversations.delete(id);
  writeLocal(`draft.${id}`, null);
  writeLocal(`draft.${id}`, null, "sessionStorage");
  tell();
  return write(id, (table) => table.delete(id));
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
    const request = indexedDB.open("pagoda", FORMAT.version);
    request.onupgradeneeded = () => request.result.createObjectStore(TABLE, { keyPath: "id" });
    database = await resultOf(request);
    database.onversionchange = () => database?.close();
    (await resultOf(database.transaction(TABLE).objectStore(TABLE).getAll())).forEach(takeIn);
    for (const name of localNames("rescued.")) {
      const part = readLocal(name);
      const fits = part && (conversations.has(part.id) || !part.messages[0].parent);
      if (!fits || (await save(part))) writeLocal(name, null);
    }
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
