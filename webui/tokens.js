// An answer token by token, coloured by probability, with what else the model considered.
import { make } from "./dom.js";
import { percent } from "./format.js";

const LEVELS = [0.9, 0.6, 0.3, 0.1]; // the least probability of each colour but the last

/** @typedef {[string, number, [string, number][]]} Token */

/**
 * The lines may come from an imported file.
 * @param {string} line
 * @returns {Token}
 */
function readToken(line) {
  try {
    const [text, logprob, others] = JSON.parse(line);
    return [
      String(text),
      Number(logprob),
      others.map((/** @type {any} */ [name, value]) => [String(name), Number(value)]),
    ];
  } catch {
    return ["", 0, []];
  }
}

/** @param {string} text */
function visible(text) {
  return (
    text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→") || "(part of a character)"
  );
}

export class TokenView {
  #text = make("div", {
    class: "tokens",
    tabindex: 0,
    role: "group",
    "aria-label": "Tokens. The arrow keys show their alternatives.",
  });
  #details = make("div", { class: "alternatives", role: "status" });
  element = make("div", { class: "token-view" }, this.#text, this.#details);
  /** @type {Token[]} */
  #tokens = [];
  #readLength = 0;
  #chosen = -1;

  constructor() {
    this.#text.addEventListener("pointerover", ({ target }) => {
      if (target instanceof HTMLElement && target.dataset.index)
        this.#choose(Number(target.dataset.index));
    });
    this.#text.addEventListener(
      "pointerleave",
      (event) => event.pointerType === "touch" || this.#choose(-1),
    );
    this.#text.addEventListener("blur", () => this.#choose(-1));
    this.#text.addEventListener("keydown", (event) => {
      const last = this.#tokens.length - 1;
      const next = {
        ArrowRight: Math.min(this.#chosen + 1, last),
        ArrowLeft: Math.max(this.#chosen - 1, 0),
        Home: 0,
        End: last,
        Escape: -1,
      }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      this.#choose(next);
      this.#text.children[next]?.scrollIntoView({ block: "nearest" });
    });
  }

  /** @param {string} lines which only ever grow */
  show(lines) {
    for (const line of lines.slice(this.#readLength).split("\n").filter(Boolean)) {
      const token = readToken(line);
      const level = LEVELS.filter((least) => Math.exp(token[1]) < least).length;
      this.#text.append(
        make("span", { class: `p${level}`, "data-index": this.#tokens.length }, token[0]),
      );
      this.#tokens.push(token);
    }
    this.#readLength = lines.length;
  }

  /** @param {number} index or -1 for none */
  #choose(index) {
    this.#text.children[this.#chosen]?.classList.remove("chosen");
    this.#chosen = index;
    const span = this.#text.children[index];
    this.#details.replaceChildren();
    if (!(span instanceof HTMLElement)) return;
    span.classList.add("chosen");
    const [text, logprob, others] = this.#tokens[index];
    const rows = others.some(([, value]) => value === logprob)
      ? others
      : [...others, /** @type {[string, number]} */ ([text, logprob])];
    for (const [name, value] of rows) {
      const share = Math.exp(value);
      const bar = make("progress", { value: share, "aria-hidden": "true" });
      this.#details.append(
        make(
          "div",
          { class: value === logprob && "taken" },
          make("code", {}, visible(name)),
          bar,
          percent(share),
        ),
      );
    }
    const place = span.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height, style } = this.#details;
    style.left = `${Math.max(8, Math.min(place.left, innerWidth - width - 8))}px`;
    style.top = `${place.bottom + height + 16 < innerHeight ? place.bottom + 6 : place.top - height - 6}px`;
  }
}
