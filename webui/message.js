// One message on the screen. Its buttons are handled in chat.js.
import { icon, iconButton, make, patchChildren } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { Markdown } from "./markdown.js";
import { settings } from "./settings.js";
import { slotOf } from "./status.js";
import { renderPicture, thumbnailOf } from "./thumbnails.js";
import { TokenView } from "./tokens.js";

/** @typedef {import("./answer.js").Answer} Answer */
/** @typedef {{answer?: Answer, isBusy: boolean, place: number, siblingCount: number}} Context */

/** @type {Record<string, string>} */
const ENDINGS = {
  "": "This answer is not finished. Another tab may still be writing it.",
  interrupted: "This answer was interrupted.",
  stopped: "Stopped.",
  edited: "Edited.",
  length: "The answer reached the limit of tokens.",
};

/**
 * @param {Attachment} file
 * @param {Node} [button]
 */
export function fileChip({ name, text }, button) {
  const size = make("small", {}, bytes(new Blob([text]).size));
  return make("span", { class: "chip" }, icon("file"), make("bdi", {}, name), size, button);
}

/** @param {ToolCall} call */
function renderCall(call) {
  /** @param {unknown} value */
  const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  let rows;
  try {
    rows = Object.entries(JSON.parse(call.arguments)).flatMap(([name, value]) => [
      make("dt", {}, name),
      make("dd", {}, spelled(value)),
    ]);
  } catch {
    rows = [make("dt", {}, "arguments"), make("dd", {}, call.arguments)]; // they are not whole yet
  }
  return make(
    "section",
    { class: "call", "aria-label": "Tool call" },
    make("header", {}, icon("tool"), "Calls ", make("code", {}, call.name)),
    rows.length > 0 && make("dl", {}, rows),
  );
}

/** @param {Answer} answer */
function renderWait({ progress, message }) {
  const slot = slotOf(message.model);
  let words = slot && slot.status !== "loaded" ? "Waking the model" : "Waiting";
  let share;
  if (progress) {
    const { total, cache, processed, time_ms } = progress;
    const seconds = Math.ceil(((total - processed) * time_ms) / (processed - cache) / 1000);
    share = processed / total;
    words = `Reading the prompt: ${count(processed)} of ${count(total)} tokens`;
    if (seconds > 0 && seconds < Infinity) words += `, about ${duration(seconds)} left`;
  } else if (slot?.progress) {
    share = slot.progress.done_bytes / slot.progress.total_bytes;
    words = slot.status === "downloading" ? "Downloading the model" : "Loading the model";
  }
  return make("label", { class: "wait" }, make("progress", { value: share }), words);
}

/**
 * Why a long prompt was read again. Messages count from 1, with the system prompt.
 * @param {Message["stats"]} stats
 */
function describeMiss({ missShared, missMessage, missTool, missOffset }) {
  if (missShared === undefined) return "";
  if (missOffset === undefined) return "the earlier prompt had left the cache";
  const part =
    missTool >= 0 ? `tool ${missTool + 1}` : missMessage >= 0 ? `message ${missMessage + 1}` : "";
  return missOffset < 0
    ? `cache missed just before ${part}`
    : `cache missed in ${part || "the prompt"}, at character ${count(missOffset + 1)}`;
}

/** @param {Message} message */
function renderStats({ stats, model }) {
  const { tokensPerSecond, firstTokenSeconds, cachedTokens, contextTokens, contextLimit } = stats;
  const parts = [
    model,
    tokensPerSecond > 0 && `${count(tokensPerSecond)} tokens/s`,
    firstTokenSeconds >= 0 && `first token in ${duration(firstTokenSeconds)}`,
    cachedTokens >= 0 && `${count(cachedTokens)} cached`,
    describeMiss(stats),
    contextTokens > 0 &&
      `context ${count(contextTokens)}${contextLimit ? ` of ${count(contextLimit)}` : ""}`,
  ];
  return make(
    "span",
    { class: "stats" },
    parts.map((part) => !!part && make("span", {}, part)),
  );
}

/**
 * @param {Message} message
 * @param {Context} context
 */
function renderButtons(message, { isBusy, place, siblingCount }) {
  /** @param {boolean} isOff */
  const offIf = (isOff) => ({ "aria-disabled": (isOff || isBusy) && "true" });
  const isAnswer = message.role === "assistant";
  const isText = isAnswer && !message.calls.length && !!(message.content || message.reasoning);
  return make(
    "span",
    { class: "buttons" },
    siblingCount > 1 && [
      iconButton("previous", "Previous version", offIf(place === 0)),
      make("span", { class: "version" }, `${place + 1}/${siblingCount}`),
      iconButton("next", "Next version", offIf(place === siblingCount - 1)),
    ],
    iconButton("copy", "Copy"),
    isText && iconButton("edit", "Edit the answer", offIf(false)),
    isText && message.ending !== "stop" && iconButton("continue", "Continue", offIf(false)),
    isAnswer
      ? iconButton("regenerate", "Regenerate", offIf(false))
      : iconButton("edit", "Edit", offIf(false)),
    isAnswer && iconButton("curl", "Copy as curl"),
  );
}

export class MessageView {
  #thought = new Markdown();
  #summary = make("summary");
  #fold = make(
    "details",
    { class: "thinking", hidden: true },
    this.#summary,
    this.#thought.element,
  );
  #markdown = new Markdown();
  /** @type {TokenView | undefined} */
  #tokens;
  #body = make("div", { class: "body", dir: "auto" });
  #extras = make("div", { class: "extras" });
  #footer = make("footer");
  #shown = "";

  /** @param {Message} message */
  constructor(message) {
    this.message = message;
    const label = { user: "You", assistant: "Answer", tool: "Tool result" }[message.role];
    this.element = make(
      "article",
      { class: `message ${message.role}`, "aria-label": label, "data-id": message.id },
      this.#fold,
      this.#body,
      this.#extras,
      this.#footer,
    );
  }

  /** @param {Answer} [answer] */
  #showAnswer(answer) {
    const { reasoning, content, calls, tokens, ending, error } = this.message;
    const isColoured = !!settings.colours && !!tokens;
    this.#fold.hidden = !reasoning;
    patchChildren(this.#summary, [
      icon("next"),
      new Text(answer && !content && !calls.length ? "Thinking…" : "Thinking"),
    ]);
    this.#thought.show(reasoning);
    if (isColoured) (this.#tokens ??= new TokenView()).show(tokens);
    else this.#markdown.show(withJsonFenced(content, ending === "stop"));
    const wanted = isColoured && this.#tokens ? this.#tokens.element : this.#markdown.element;
    if (this.#body.firstChild !== wanted) this.#body.replaceChildren(wanted);
    patchChildren(this.#extras, [
      ...calls.map(renderCall),
      answer && !reasoning && !content && !calls.length && renderWait(answer),
      !!error && make("p", { class: "problem" }, error),
      !answer && Object.hasOwn(ENDINGS, ending) && make("p", { class: "ending" }, ENDINGS[ending]),
    ]);
  }

  /** @param {Context} context */
  show(context) {
    const { message } = this;
    const { answer, isBusy, place, siblingCount } = context;
    const thumbnails = JSON.stringify(message.pictures.map(thumbnailOf));
    const state = [
      message.updated,
      !!answer,
      isBusy,
      place,
      siblingCount,
      settings.colours,
      thumbnails,
    ].join();
    if (state === this.#shown && !answer) return;
    this.#shown = state;
    this.element.ariaBusy = String(!!answer);
    const isAnswer = message.role === "assistant";
    if (isAnswer) this.#showAnswer(answer);
    else
      patchChildren(this.#body, [
        message.pictures.length > 0 &&
          make(
            "div",
            { class: "pictures" },
            message.pictures.map((picture) => renderPicture(picture)),
          ),
        ...message.files.map((file) => fileChip(file)),
        !!message.content && make("p", {}, message.content),
      ]);
    patchChildren(this.#footer, [
      renderButtons(message, context),
      isAnswer && renderStats(message),
    ]);
  }
}

/**
 * Markdown would eat the backslashes and the indentation of an answer that is JSON.
 * @param {string} content
 * @param {boolean} isWhole
 */
function withJsonFenced(content, isWhole) {
  if (!/^\s*(\[\s*)*(\{\s*"|\[\s*")/.test(content)) return content;
  try {
    if (isWhole) JSON.parse(content);
  } catch {
    return content;
  }
  return `${"`".repeat(12)}json\n${content}`;
}
