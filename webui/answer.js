// Answers that are on their way: one for each conversation at most, whichever is on the screen.
import { ApiError, streamChat } from "./api.js";
import { addMessage, branchOf } from "./conversation.js";
import { announce, messageOf } from "./notices.js";
import { chatRequest, pictureAt } from "./request.js";
import { chosenModel, refreshStatus, slotOf } from "./status.js";
import { conversations, rescue, save, storeNews } from "./store.js";

const SAVE_INTERVAL_MS = 1000;
const STREAMING = {
  stream: true,
  stream_options: { include_usage: true },
  return_progress: true,
  logprobs: true,
  top_logprobs: 5,
};

/** @type {Map<string, Answer>} by conversation */
export const answers = new Map();
export const answerNews = new EventTarget();

export class Answer {
  /** @type {{total: number, cache: number, processed: number, time_ms: number} | undefined} */
  progress;
  #stopper = new AbortController();
  #decoder = new TextDecoder(); // a token may be part of a character
  #startedAt = performance.now();
  #firstTokenAt = 0;
  #savedAt = performance.now();
  #continues;
  #keepsTokens; // the tokens stand for the whole text, and what was edited has none

  /**
   * @param {Conversation} conversation
   * @param {string} parent
   * @param {Message} [start] an answer whose text this one begins with, and goes on from
   */
  constructor(conversation, parent, start) {
    const { content = "", reasoning = "", tokens = "" } = start ?? {};
    this.conversation = conversation;
    this.message = addMessage(conversation, {
      role: "assistant",
      parent,
      model: chosenModel(),
      content,
      reasoning,
      tokens,
    });
    this.#continues = !!start;
    this.#keepsTokens = !start || !!tokens;
  }

  stop() {
    this.#stopper.abort();
  }

  /** @param {any} delta */
  #takeDelta(delta) {
    const { message } = this;
    message.content += delta.content ?? "";
    message.reasoning += delta.reasoning_content ?? "";
    for (const { index, id, function: called } of delta.tool_calls ?? []) {
      message.calls[index] ??= { id, name: called.name, arguments: "" };
      message.calls[index].arguments += called.arguments ?? "";
    }
    if (!this.#firstTokenAt && (delta.content || delta.reasoning_content || delta.tool_calls)) {
      this.#firstTokenAt = performance.now();
      message.stats.firstTokenSeconds = (this.#firstTokenAt - this.#startedAt) / 1000;
    }
  }

  /** @param {{bytes: number[], logprob: number, top_logprobs: {token: string, logprob: number}[]}[]} tokens */
  #takeTokens(tokens) {
    const { message } = this;
    /** @param {number} logprob */
    const short = (logprob) => Number(logprob.toFixed(4));
    for (const { bytes, logprob, top_logprobs } of tokens) {
      const text = this.#decoder.decode(new Uint8Array(bytes), { stream: true });
      const others = top_logprobs.map((other) => [other.token, short(other.logprob)]);
      if (this.#keepsTokens)
        message.tokens += `${JSON.stringify([text, short(logprob), others])}\n`;
      message.stats.tokens = (message.stats.tokens ?? 0) + 1;
    }
    // Until the server gives its own figure.
    const seconds = (performance.now() - this.#firstTokenAt) / 1000;
    if (this.#firstTokenAt && seconds > 0.5 && message.stats.tokens)
      message.stats.tokensPerSecond = (message.stats.tokens - 1) / seconds;
  }

  /** @param {any} chunk */
  #take({ choices: [choice], prompt_progress, usage, timings }) {
    const { message } = this;
    this.progress = prompt_progress ?? this.progress;
    if (prompt_progress) message.stats.cachedTokens = prompt_progress.cache;
    if (choice?.delta) this.#takeDelta(choice.delta);
    if (choice?.logprobs) this.#takeTokens(choice.logprobs.content);
    message.ending = choice?.finish_reason ?? message.ending;
    if (!usage) return;
    Object.assign(message.stats, {
      tokens: usage.completion_tokens,
      tokensPerSecond: timings.predicted_per_second,
      cachedTokens: usage.prompt_tokens_details.cached_tokens,
      contextTokens: usage.total_tokens,
    });
    const { shared_n, message: index, tool, offset } = timings.cache_miss ?? {};
    const miss = { missShared: shared_n, missMessage: index, missTool: tool, missOffset: offset };
    for (const [name, n] of Object.entries(miss)) if (n !== undefined) message.stats[name] = n;
  }

  /** @param {boolean} mustSave */
  #tell(mustSave) {
    this.message.updated = Math.max(Date.now(), this.message.updated + 1);
    answerNews.dispatchEvent(new Event("change"));
    const isDue = mustSave || performance.now() - this.#savedAt > SAVE_INTERVAL_MS;
    if (!isDue || !conversations.has(this.conversation.id)) return undefined;
    this.#savedAt = performance.now();
    return save(this.conversation);
  }

  async run() {
    const { conversation, message } = this;
    const { signal } = this.#stopper;
    answers.set(conversation.id, this);
    unsaved.add(this);
    this.#tell(true);
    const branch = branchOf(conversation, this.#continues ? message.id : message.parent);
    try {
      const request = await chatRequest(branch, message.model);
      for await (const chunk of streamChat({ ...request, ...STREAMING }, signal)) {
        this.#take(chunk);
        this.#tell(false);
      }
    } catch (error) {
      message.ending = signal.aborted ? "stopped" : "error";
      message.error = signal.aborted ? "" : messageOf(error);
      // It would be refused again with every later message.
      const picture = error instanceof ApiError && pictureAt(branch, error.param);
      if (picture && message.error)
        message.error += ` To go on without ${picture.name}, edit its message and remove it.`;
    }
    answers.delete(conversation.id);
    announce(message.error || `Answer: ${message.content.slice(0, 2000)}`);
    await Promise.all([this.#tell(true), refreshStatus()]);
    message.stats.contextLimit = slotOf(message.model || chosenModel())?.plan?.context_tokens ?? 0;
    await this.#tell(true);
    unsaved.delete(this);
  }
}

/** @type {Set<Answer>} */
const unsaved = new Set();

addEventListener("pagehide", () => {
  for (const { conversation, message } of unsaved) rescue(conversation, message);
});
storeNews.addEventListener("change", () => {
  for (const [id, answer] of answers) if (!conversations.has(id)) answer.stop();
});
