// Blocks of code. They appear plain, and gain their colours when the worker has found them.
import { iconButton, make } from "./dom.js";

const PART_LENGTH = 4000;
const MOST_COLOURED_PARTS = 24;
const KEPT_RESULTS = 64;
const ENTITIES = /** @type {Record<string, string>} */ ({
  "&lt;": "<",
  "&gt;": ">",
  "&amp;": "&",
  "&quot;": '"',
  "&#x27;": "'",
});

/** @typedef {{language: string, code: string, markup?: string | null, listeners: Set<() => void>}} Job */

/** @type {Job[]} newest first */
let results = [];
/** @type {Job[]} of which the worker has the first */
const queue = [];
/** @type {Worker | undefined} */
let worker;

function startNext() {
  if (!queue.length) return;
  if (!worker) {
    worker = new Worker("ui/highlight_worker.js");
    worker.onmessage = ({ data }) => {
      const job = /** @type {Job} */ (queue.shift());
      results = results.filter((older) => !continues(job, older));
      results.unshift({ ...job, markup: data, listeners: new Set() });
      results.length = Math.min(results.length, KEPT_RESULTS);
      startNext();
      for (const again of job.listeners) again();
    };
    worker.onerror = () => {
      worker?.terminate();
      worker = undefined; // the next block tries again
      queue.length = 0;
    };
  }
  worker.postMessage({ language: queue[0].language, code: queue[0].code });
}

/**
 * @param {{language: string, code: string}} longer
 * @param {Job} job
 */
function continues(longer, job) {
  return longer.language === job.language && longer.code.startsWith(job.code);
}

/**
 * Reads the little markup that highlight.js writes, so that no string becomes HTML.
 * @param {string} markup
 * @param {HTMLElement} root
 */
function appendSpans(markup, root) {
  let parent = root;
  for (const [piece, kind] of markup.matchAll(/<span class="([^"]*)">|<\/span>|[^<]+/g)) {
    if (kind !== undefined)
      parent = parent.appendChild(make("span", { class: kind.startsWith("hljs-") && kind }));
    else if (piece === "</span>") parent = parent.parentElement ?? root;
    else parent.append(piece.replace(/&#?\w+;/g, (entity) => ENTITIES[entity] ?? entity));
  }
}

/**
 * Code that is still growing keeps the colours of its start.
 * @param {string} code
 * @param {string} language
 * @param {() => void} again
 */
function highlighted(code, language, again) {
  const element = make("span");
  const starts = results.filter((job) => continues({ language, code }, job));
  const known = starts.sort((a, b) => b.code.length - a.code.length).at(0);
  if (known?.markup) appendSpans(known.markup, element);
  element.append(code.slice(known?.markup ? known.code.length : 0));
  element.normalize();
  if (!language || code.length > 4 * PART_LENGTH || known?.code === code || known?.markup === null)
    return element;
  // A block has one job at a time. Its end brings the block back here for what has come since.
  const waiting = queue.find((job) => continues({ language, code }, job));
  if (waiting) waiting.listeners.add(again);
  else if (queue.push({ language, code, listeners: new Set([again]) }) === 1) startNext();
  return element;
}

/**
 * Long code is coloured and laid out in parts, so that its growth costs little. A part ends before a
 * line without indentation if one is near, since that is seldom inside a string or a comment.
 * @param {string} code
 */
export function partsOf(code) {
  const parts = [];
  for (let start = 0, end; start < code.length; start = end) {
    const from = start + PART_LENGTH;
    const near = code.slice(from, from + PART_LENGTH).search(/\n\S/);
    end = (near < 0 ? code.indexOf("\n", from + PART_LENGTH) : from + near) + 1 || code.length;
    parts.push(code.slice(start, end));
  }
  return parts;
}

/**
 * @param {string[]} parts
 * @param {string} label the language, and perhaps more words
 * @param {() => void} again is called when the result would be better
 */
export function renderCode(parts, label, again) {
  const language = label.trim().split(/\s/)[0].toLowerCase();
  return make(
    "figure",
    { class: "code" },
    make(
      "figcaption",
      {},
      make("span", {}, language || "text"),
      iconButton("copy", "Copy code", { "data-action": "copy-code" }),
    ),
    make(
      "pre",
      { tabindex: 0 },
      make(
        "code",
        {},
        parts.map((part, i) => highlighted(part, i < MOST_COLOURED_PARTS ? language : "", again)),
      ),
    ),
  );
}
