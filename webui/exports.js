// Exports: conversations and their pictures, as files of JSON.
import { picturesOf, readConversation, USABLE_ID } from "./conversation.js";
import { readText } from "./files.js";
import { messageOf } from "./notices.js";
import { dataUrlOf, PICTURE_FORMATS, readPicture } from "./pictures.js";
import { loadPicture } from "./store.js";

const FORMAT = { format: "pagoda-conversations", version: 2 };
const READ_VERSIONS = [1, 2]; // the first has no pictures
const FILE_LIMIT_BYTES = 256 << 20;

/**
 * One file, or more where the pictures would make it too large to import. The first has all
 * conversations. They are joined from pieces, because a string's length is limited too.
 * @param {Conversation[]} conversations
 */
export async function writeExport(conversations, limit = FILE_LIMIT_BYTES) {
  const end = "\n ]\n}\n";
  /** @param {Conversation[]} some */
  const begin = (some) => {
    const text = JSON.stringify({ ...FORMAT, conversations: some, pictures: [] }, null, 1);
    return new Blob([text.slice(0, text.lastIndexOf("]"))]);
  };
  const files = [];
  let file = begin(conversations);
  let separator = "";
  for (const id of new Set(conversations.flatMap(picturesOf).map((picture) => picture.id))) {
    const blob = await loadPicture(id);
    if (!blob) continue;
    const url = await dataUrlOf(blob);
    const line = `\n  ${JSON.stringify({ id, base64: url.slice(url.indexOf(",") + 1) })}`;
    if (file.size + separator.length + line.length + end.length > limit) {
      files.push(file);
      [file, separator] = [begin([]), ""];
    }
    [file, separator] = [new Blob([file, separator, line]), ","];
  }
  return [...files, file].map((each) => new Blob([each, end], { type: "application/json" }));
}

/** @param {string} base64 */
function decoded(base64) {
  let text;
  try {
    text = atob(base64);
  } catch {
    throw new Error("it is not base64");
  }
  const data = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) data[i] = text.charCodeAt(i);
  return new Blob([data]);
}

/**
 * @param {any} value
 * @returns {Promise<[string, Blob]>}
 */
async function readPictureEntry(value) {
  const { id, base64 } = value ?? {};
  if (typeof id !== "string" || !USABLE_ID.test(id)) throw new Error("it has an unusable id");
  if (typeof base64 !== "string") throw new Error('its "base64" is not a string');
  const blob = await readPicture(decoded(base64));
  if (!blob) throw new Error(`it is not ${PICTURE_FORMATS}`);
  // Other chats may show the picture that has this id.
  const known = await loadPicture(id);
  if (known && (await dataUrlOf(known)) !== (await dataUrlOf(blob)))
    throw new Error("another picture in this browser has its id");
  return [id, blob];
}

/**
 * All that an export has, or an error that names the first fault.
 * @param {File} source
 * @returns {Promise<{conversations: Conversation[], pictures: Map<string, Blob>}>}
 */
export async function readExport(source) {
  const file = JSON.parse(await readText(source, FILE_LIMIT_BYTES));
  const entries = file?.pictures ?? [];
  if (file?.format !== FORMAT.format || ![file.conversations, entries].every(Array.isArray))
    throw new Error("it is not an export of pagoda's conversations");
  if (!READ_VERSIONS.includes(file.version))
    throw new Error(
      `it has format version ${file.version}, and this pagoda reads ${READ_VERSIONS.join(" and ")}`,
    );
  const conversations = file.conversations.map(readConversation);
  const pictures = new Map();
  for (const [index, entry] of entries.entries()) {
    try {
      pictures.set(...(await readPictureEntry(entry)));
    } catch (error) {
      throw new Error(`picture ${index + 1} is faulty, as ${messageOf(error)}`);
    }
  }
  return { conversations, pictures };
}
