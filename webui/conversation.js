// A conversation is a tree of messages. Editing and regenerating add a branch, and remove nothing.

export const USABLE_ID = /^[\w-]{1,64}$/;
const TITLE_LENGTH = 80;

// crypto.randomUUID does not exist on a server that is reached by plain HTTP.
export function newId() {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((n) => n.toString(36)).join("");
}

/** @returns {Conversation} */
export function newConversation() {
  return { id: newId(), title: "", named: 0, updated: Date.now(), leaf: "", messages: [] };
}

/** @returns {Message} */
function newMessage() {
  return {
    id: newId(),
    parent: "",
    updated: Date.now(),
    role: "user",
    content: "",
    files: [],
    pictures: [],
    reasoning: "",
    calls: [],
    callId: "",
    model: "",
    ending: "",
    error: "",
    stats: {},
    tokens: "",
  };
}

/** @param {Message} message */
function attachmentNames({ pictures, files }) {
  return [...pictures, ...files].map(({ name }) => name);
}

/**
 * Of all its branches.
 * @param {Conversation} conversation
 */
export function picturesOf(conversation) {
  return conversation.messages.flatMap((message) => message.pictures);
}

/**
 * Adds a message, and shows its branch.
 * @param {Conversation} conversation
 * @param {Partial<Message>} fields
 */
export function addMessage(conversation, fields) {
  const message = { ...newMessage(), ...fields };
  conversation.messages.push(message);
  conversation.leaf = message.id;
  conversation.updated = message.updated;
  const words = (message.content.trim() || attachmentNames(message)[0]) ?? "";
  conversation.title ||= [...words.slice(0, 2 * TITLE_LENGTH).replace(/\s+/g, " ")]
    .slice(0, TITLE_LENGTH)
    .join("");
  return message;
}

/**
 * The messages from the first one to `last`.
 * @param {Conversation} conversation
 */
export function branchOf(conversation, last = conversation.leaf) {
  const branch = [];
  for (const message of conversation.messages.toReversed()) {
    if (message.id === (branch.at(-1)?.parent ?? last)) branch.push(message);
  }
  return /** @type {Message[]} */ (branch).reverse();
}

/**
 * Shows the newest branch that goes through a message.
 * @param {Conversation} conversation
 * @param {string} id
 */
export function showBranch(conversation, id) {
  const below = new Set([id]);
  for (const message of conversation.messages) if (below.has(message.parent)) below.add(message.id);
  conversation.leaf = [...below].at(-1) ?? id;
}

/**
 * The first call at the branch's end that has no result yet.
 * @param {Message[]} branch
 */
export function openCall(branch) {
  const index = branch.findLastIndex((message) => message.role !== "tool");
  return branch[index]?.ending === "tool_calls"
    ? branch[index].calls[branch.length - 1 - index]
    : undefined;
}

/**
 * Takes in what another copy has that is newer.
 * @param {Conversation} own
 * @param {Conversation} other
 */
export function merge(own, other) {
  const known = new Map(own.messages.map((message) => [message.id, message]));
  for (const message of other.messages) {
    const mine = known.get(message.id);
    if (mine && message.updated > mine.updated)
      Object.assign(mine, message, { parent: mine.parent });
    if (mine || (message.parent && !known.has(message.parent))) continue;
    own.messages.push(message);
    known.set(message.id, message);
  }
  if (other.named > own.named) Object.assign(own, { title: other.title, named: other.named });
  if (other.updated > own.updated && known.has(other.leaf))
    Object.assign(own, { leaf: other.leaf, updated: other.updated });
}

/**
 * @param {Conversation} conversation
 * @param {string} query
 */
export function matches(conversation, query) {
  const texts = conversation.messages.flatMap((each) => [each.content, ...attachmentNames(each)]);
  const all = [conversation.title, ...texts].join("\n").toLowerCase();
  return query
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}

// ---- Reading a file ----

/**
 * A copy of `value` with just the members of `pattern`, each of the same type or else absent.
 * @template {object} T
 * @param {T} pattern
 * @param {any} value
 * @param {string} what
 * @returns {T}
 */
function shaped(pattern, value, what) {
  /** @param {unknown} thing */
  const kind = (thing) => (thing === null ? "null" : Array.isArray(thing) ? "list" : typeof thing);
  if (kind(value) !== "object") throw new Error(`${what} is not an object`);
  const members = Object.entries(pattern).map(([name, usual]) => {
    const given = value[name] ?? usual;
    if (kind(given) !== kind(usual))
      throw new Error(`"${name}" of ${what} is not a ${kind(usual)}`);
    // A time to come would beat every later change.
    return [name, typeof given === "number" ? Math.max(0, Math.min(given, Date.now())) : given];
  });
  return /** @type {T} */ (Object.fromEntries(members));
}

/**
 * @param {unknown} value
 * @param {string} what
 */
function readMessage(value, what) {
  const message = shaped(newMessage(), value, what);
  if (!["user", "assistant", "tool"].includes(message.role))
    throw new Error(`${what} has an unknown role`);
  message.files = message.files.map((file) =>
    shaped({ name: "", text: "" }, file, `a file of ${what}`),
  );
  message.pictures = message.pictures.map((picture) =>
    shaped({ id: "", name: "" }, picture, `a picture of ${what}`),
  );
  if (!message.pictures.every(({ id }) => USABLE_ID.test(id)))
    throw new Error(`a picture of ${what} has an unusable id`);
  if (message.pictures.length && message.role !== "user")
    throw new Error(`${what} has pictures, and is not the user's`);
  message.calls = message.calls.map((call) =>
    shaped({ id: "", name: "", arguments: "" }, call, `a call of ${what}`),
  );
  message.stats = Object.fromEntries(
    Object.entries(message.stats).filter(([, n]) => Number.isFinite(n)),
  );
  return message;
}

/**
 * @param {unknown} value
 * @param {number} index
 */
export function readConversation(value, index) {
  const what = `conversation ${index + 1}`;
  const conversation = shaped(newConversation(), value, what);
  if (!USABLE_ID.test(conversation.id)) throw new Error(`${what} has an unusable id`);
  const seen = new Set([""]);
  conversation.messages = conversation.messages.map((each, i) => {
    const message = readMessage(each, `message ${i + 1} of ${what}`);
    if (seen.has(message.id) || !seen.has(message.parent))
      throw new Error(`message ${i + 1} of ${what} repeats an id, or has no parent before it`);
    seen.add(message.id);
    return message;
  });
  if (!conversation.leaf || !seen.has(conversation.leaf))
    conversation.leaf = conversation.messages.at(-1)?.id ?? "";
  return conversation;
}
