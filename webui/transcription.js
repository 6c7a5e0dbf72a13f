// Sound on its way to becoming text. Each recording or file has a row in the composer, which stays
// after a failure, with the sound, until the user tries again or discards it.
import { streamTranscription } from "./api.js";
import { byId, icon, make, patchChildren } from "./dom.js";
import { download } from "./files.js";
import { bytes, clock } from "./format.js";
import { announce, messageOf } from "./notices.js";
import { settings } from "./settings.js";
import { lacksSpeechModel, speechModel } from "./status.js";

export const NO_SPEECH_MODEL =
  "The server has no speech model. Under Models, pull one such as openai/whisper-base.";
const PREVIEW_CHARACTERS = 2000; // the last ones

// A "text" event's `detail` has the `text`, and the name of the `draft` that it is for.
export const transcriptNews = new EventTarget();
const rows = byId("transcriptions", HTMLElement);
/** @type {Set<Transcription>} */
const transcriptions = new Set();
// One at a time, so that texts keep their order. A dictation does not wait for a long file.
const queues = { recordings: Promise.resolve(), files: Promise.resolve() };

class Transcription {
  draft = "";
  problem = "";
  #text = "";
  #stopper = new AbortController();

  /**
   * @param {File} file
   * @param {boolean} isRecording
   */
  constructor(file, isRecording) {
    this.file = file;
    this.isRecording = isRecording;
    this.name = isRecording ? "Dictation" : file.name;
    this.row = make("div", { class: "transcription", role: "group", "aria-label": this.name });
    this.status = make("div");
    this.buttons = {
      retry: make("button", { type: "button", "data-action": "retry" }, "Try again"),
      keep: make("button", { type: "button" }, "Keep the text so far"),
      save: make("button", { type: "button" }, "Save the recording"),
      end: make("button", { type: "button" }),
    };
    this.buttons.keep.onclick = () => this.#end(this.#text);
    this.buttons.save.onclick = () => download(file.name, file);
    this.buttons.end.onclick = () => this.#end("");
    this.row.append(this.status, make("footer", {}, Object.values(this.buttons)));
  }

  /**
   * @param {string} words what is going on
   * @param {number} [share] of that which is done
   */
  #show(words, share) {
    const { problem, buttons } = this;
    const preview = this.#text.slice(-PREVIEW_CHARACTERS).trim();
    const name = [icon(this.isRecording ? "microphone" : "file"), make("bdi", {}, this.name)];
    patchChildren(this.status, [
      make("header", {}, name, make("small", {}, words)),
      problem
        ? make("p", { class: "problem", role: "alert" }, problem)
        : make("progress", { value: share, "aria-label": words }),
      !!preview && make("div", { class: "preview" }, make("p", { dir: "auto" }, preview)),
    ]);
    buttons.retry.hidden = !problem;
    buttons.keep.hidden = !preview;
    buttons.save.hidden = !problem || !this.isRecording;
    buttons.end.textContent = problem ? "Discard" : "Cancel";
  }

  /** @param {string} text to put into the draft, or "" */
  #end(text) {
    this.#stopper.abort();
    transcriptions.delete(this);
    if (this.row.contains(document.activeElement)) byId("input", HTMLElement).focus();
    this.row.remove();
    if (!text) return;
    const detail = { text: text.trim(), draft: this.draft };
    transcriptNews.dispatchEvent(new CustomEvent("text", { detail }));
  }

  /** @param {number} share of the file that is sent */
  #showUpload(share) {
    const { size } = this.file;
    if (share < 1) this.#show(`Uploading ${bytes(share * size)} of ${bytes(size)}`, share);
    else this.#show("Waiting for the model");
  }

  async #run() {
    const { signal } = this.#stopper;
    if (signal.aborted) return;
    try {
      if (lacksSpeechModel()) throw new Error(NO_SPEECH_MODEL);
      this.#showUpload(0);
      announce(`Transcribing ${this.name}`);
      const fields = { model: speechModel(), language: settings.language?.trim(), file: this.file };
      const events = streamTranscription(fields, signal, (share) => this.#showUpload(share));
      for await (const { delta, progress } of events) {
        const { seconds, duration } = progress;
        this.#text += delta;
        this.#show(`Transcribing ${clock(seconds)} of ${clock(duration)}`, seconds / duration);
      }
      if (!this.#text.trim()) throw new Error("No speech was heard.");
      if (!signal.aborted) this.#end(this.#text);
    } catch (error) {
      this.problem = messageOf(error);
      this.#show("");
    }
  }

  /** @param {string} draft */
  start(draft) {
    this.draft = draft;
    this.problem = this.#text = "";
    this.#show("Waiting for its turn");
    const kind = this.isRecording ? "recordings" : "files";
    queues[kind] = queues[kind].then(() => this.#run());
  }
}

/**
 * @param {File} file
 * @param {string} draft the name of the one that gets the text
 */
export function transcribe(file, draft, isRecording = false) {
  const transcription = new Transcription(file, isRecording);
  transcriptions.add(transcription);
  transcription.start(draft);
  rows.append(transcription.row);
  transcription.row.scrollIntoView({ block: "nearest" });
}

/**
 * @param {HTMLElement} button in the row of one that failed
 * @param {string} draft
 */
export function retryTranscription(button, draft) {
  [...transcriptions].find(({ row }) => row.contains(button))?.start(draft);
}

/** @param {string} draft */
export function awaitsTranscript(draft) {
  return [...transcriptions].some((each) => each.draft === draft && !each.problem);
}

addEventListener("beforeunload", (event) => {
  if ([...transcriptions].some((each) => each.isRecording || !each.problem)) event.preventDefault();
});
