// The chat view: the branch that is shown, and what its buttons do.
import { Answer, answerNews, answers } from "./answer.js";
import { focusComposer, onSend, openDraft, showComposer, startEditing } from "./composer.js";
import { addMessage, branchOf, newConversation, openCall, showBranch } from "./conversation.js";
import { byId, make, onAction, patchChildren } from "./dom.js";
import { MessageView } from "./message.js";
import { copy, messageOf, warn } from "./notices.js";
import { asCurl, chatRequest } from "./request.js";
import { follow } from "./scrolling.js";
import { setSetting, settings } from "./settings.js";
import {
  chatSlots,
  chosenModel,
  onlyTranscribes,
  server,
  slotOf,
  stateOf,
  statusNews,
} from "./status.js";
import { conversations, save, storeNews } from "./store.js";
import { thumbnailNews } from "./thumbnails.js";

const REST_PER_WORK = 3; // after drawing, the page is left alone for so many times as long

const thread = byId("thread", HTMLElement);
const picker = byId("model", HTMLSelectElement);
const colours = byId("colours", HTMLInputElement);
let conversation = newConversation();
/** @type {Map<string, MessageView>} */
let views = new Map();
let isDrawPending = false;
let restUntil = 0;

function drawThread() {
  const branch = branchOf(conversation);
  const running = answers.get(conversation.id);
  const children = Map.groupBy(conversation.messages, (message) => message.parent);
  views = new Map(branch.map((each) => [each.id, views.get(each.id) ?? new MessageView(each)]));
  [...views.values()].forEach((view, i) => {
    const siblings = children.get(view.message.parent) ?? [];
    const answer = running?.message === view.message ? running : undefined;
    view.show({
      answer,
      isBusy: !!running,
      place: siblings.indexOf(view.message),
      siblingCount: siblings.length,
    });
    if (thread.children[i] !== view.element)
      thread.insertBefore(view.element, thread.children[i] ?? null);
  });
  while (thread.children.length > views.size) thread.lastChild?.remove();
  byId("welcome", HTMLElement).hidden = branch.length > 0;
  showComposer(!!running, openCall(branch));
}

function drawSoon() {
  if (isDrawPending) return;
  isDrawPending = true;
  const draw = () => {
    const start = performance.now();
    isDrawPending = false;
    drawThread();
    thread.getBoundingClientRect(); // so that the layout's time counts too
    restUntil = performance.now() + REST_PER_WORK * (performance.now() - start);
  };
  setTimeout(() => requestAnimationFrame(draw), restUntil - performance.now());
}

function drawPicker() {
  const options = chatSlots().flatMap((slot) =>
    slot.names.map((name) =>
      make(
        "option",
        { value: name },
        slot.status === "loaded" ? name : `${name} (${stateOf(slot)})`,
      ),
    ),
  );
  const nothing = server.status?.slots.length ? "No chat models" : "No models";
  patchChildren(picker, options.length ? options : [make("option", { value: "" }, nothing)]);
  const name = options.length ? chosenModel() : "";
  if (picker.value !== name) picker.value = name;
  const slot = slotOf(name);
  byId("model-state", HTMLElement).dataset.state = slot && !server.problem ? stateOf(slot) : "";
  byId("chat", HTMLElement).classList.toggle("speech-only", onlyTranscribes());
}

/** @param {string} id or "" for a new chat */
export function openChat(id) {
  if (id !== conversation.id || conversations.get(id) !== conversation) {
    conversation = conversations.get(id) ?? newConversation();
    views = new Map();
    openDraft(conversations.has(id) ? id : "");
  }
  drawThread();
  follow();
}

/**
 * @param {string} parent
 * @param {Message} [start] an answer to go on from
 */
function answerAfter(parent, start) {
  // The chat stays with this model, also when another wakes.
  if (chosenModel()) setSetting("model", chosenModel());
  new Answer(conversation, parent, start).run();
  drawThread();
  follow();
}

/**
 * @param {Message} answer
 * @param {Draft} draft
 */
function keepEditedAnswer({ role, parent, reasoning, model }, { content, files, pictures }) {
  if (files.length || pictures.length) {
    warn("An answer cannot have attachments. Remove them to keep it.");
    return undefined;
  }
  addMessage(conversation, { role, parent, content, reasoning, model, ending: "edited" });
  drawThread();
  follow();
  return save(conversation);
}

onSend((draft) => {
  if (answers.has(conversation.id)) return undefined;
  if (onlyTranscribes()) {
    warn("The server has no model that chats. Under Models, pull one to send messages.");
    return undefined;
  }
  const { content, files, pictures, editing } = draft;
  const edited = conversation.messages.find((message) => message.id === editing);
  if (edited?.role === "assistant") return keepEditedAnswer(edited, draft);
  const parent = edited?.parent ?? conversation.leaf;
  const call = openCall(branchOf(conversation, parent));
  if (call && pictures.length) {
    warn("A tool's result cannot have pictures. Remove them to send it.");
    return undefined;
  }
  const isNew = !conversations.has(conversation.id);
  const message = addMessage(conversation, {
    parent,
    content,
    files,
    pictures,
    role: call ? "tool" : "user",
    callId: call?.id ?? "",
  });
  const storing = save(conversation);
  if (isNew) {
    history.replaceState(null, "", `#/chat/${conversation.id}`);
    openDraft(conversation.id);
    dispatchEvent(new Event("hashchange"));
  }
  if (!openCall(branchOf(conversation))) answerAfter(message.id);
  return storing;
});

/** @param {HTMLElement} source */
function messageAt(source) {
  const view = views.get(source.closest("article")?.dataset.id ?? "");
  if (!view) throw new Error("a button has outlived its message");
  return view.message;
}

/**
 * @param {HTMLElement} source
 * @param {number} step
 */
function showSibling(source, step) {
  const message = messageAt(source);
  const siblings = conversation.messages.filter((each) => each.parent === message.parent);
  const { id } = siblings[siblings.indexOf(message) + step];
  showBranch(conversation, id);
  save(conversation);
  drawThread();
  const button = views.get(id)?.element.querySelector(`[data-action=${source.dataset.action}]`);
  if (button instanceof HTMLElement) button.focus();
}

onAction(byId("chat", HTMLElement), {
  stop: () => answers.get(conversation.id)?.stop(),
  previous: (source) => showSibling(source, -1),
  next: (source) => showSibling(source, 1),
  edit: (source) => startEditing(messageAt(source)),
  regenerate: (source) => {
    answerAfter(messageAt(source).parent);
    focusComposer();
  },
  continue: (source) => {
    answerAfter(messageAt(source).parent, messageAt(source));
    focusComposer();
  },
  copy: (source) => copy(messageAt(source).content),
  "copy-code": (source) => copy(source.closest("figure")?.querySelector("code")?.textContent ?? ""),
  curl: async (source) => {
    const { parent, model } = messageAt(source);
    try {
      copy(asCurl(await chatRequest(branchOf(conversation, parent), model)));
    } catch (error) {
      warn(messageOf(error));
    }
  },
});

picker.addEventListener("change", () => {
  setSetting("model", picker.value);
  drawPicker();
});
colours.checked = !!settings.colours;
colours.addEventListener("change", () => {
  setSetting("colours", colours.checked ? "on" : "");
  drawThread();
});
statusNews.addEventListener("change", drawPicker);
for (const news of [answerNews, storeNews, statusNews, thumbnailNews])
  news.addEventListener("change", drawSoon);
