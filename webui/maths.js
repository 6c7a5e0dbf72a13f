// Formulas. KaTeX is loaded when the first one appears.
import { make } from "./dom.js";

const LONGEST = 10_000;
const OPTIONS = { throwOnError: true, strict: "ignore", trust: false, maxSize: 20 };

/** @type {Promise<unknown> | undefined} */
let loading;

function load() {
  const files = [
    make("link", { rel: "stylesheet", href: "ui/lib/katex.min.css" }),
    make("script", { src: "ui/lib/katex.min.js" }),
  ];
  document.head.append(...files);
  const loads = files.map(
    (file) =>
      new Promise((resolve) => {
        file.addEventListener("load", resolve);
        file.addEventListener("error", () => (loading = undefined)); // the next formula tries again
      }),
  );
  return Promise.all(loads);
}

/**
 * A formula that cannot be drawn, or not yet, is shown as it was written.
 * @param {{text: string, raw: string, isDisplay: boolean}} formula
 * @param {() => void} again is called when the result would be better
 */
export function renderMaths({ text, raw, isDisplay }, again) {
  const element = make("span", { class: isDisplay ? "maths display" : "maths" });
  if (!globalThis.katex) (loading ??= load()).then(again);
  try {
    if (text.length > LONGEST) throw new RangeError();
    katex.render(text, element, { ...OPTIONS, displayMode: isDisplay });
  } catch {
    element.textContent = raw;
  }
  return element;
}

// A lone dollar opens a formula only before a non-blank, and closes it only after one and before no
// word. That leaves prices and a shell's variables alone.
const DISPLAY = /^\$\$([^$]{1,10000}?)\$\$|^\\\[(?!\w*\\\])([^]{1,10000}?)\\\]/;
const INLINE = /^\\\(([^]{1,1000}?)\\\)|^\$(?!\s)((?:\\.|[^\\$\n]){1,300}?)(?<!\s)\$(?![\w{])/;
export const DISPLAY_OPENER = /^ {0,3}(\$\$|\\\[)/m;

/** @param {string} source */
function readFormula(source) {
  const display = DISPLAY.exec(source);
  const match = display ?? INLINE.exec(source);
  return match
    ? { type: "maths", raw: match[0], text: match[1] ?? match[2], isDisplay: !!display }
    : undefined;
}

// For marked. A block goes first, so that its lines are not taken for a list or a heading.
export const MATHS_EXTENSIONS = [
  {
    name: "mathsBlock",
    level: "block",
    /** @param {string} source */
    start: (source) => /\n {0,3}(\$\$|\\\[)/.exec(source.slice(0, LONGEST))?.index,
    /** @param {string} source */
    tokenizer(source) {
      const formula = readFormula(source.slice(0, LONGEST + 8).replace(/^ {1,3}/, ""));
      if (!formula?.isDisplay) return undefined;
      const raw = source.slice(0, source.indexOf(formula.raw) + formula.raw.length);
      return /^ *(\n|$)/.test(source.slice(raw.length)) ? { ...formula, raw } : undefined;
    },
  },
  {
    name: "maths",
    level: "inline",
    /** @param {string} source */
    start: (source) => source.indexOf("$"),
    tokenizer: readFormula,
  },
];
