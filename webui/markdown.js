// Markdown that grows. marked only finds the structure: the elements are made here, so HTML in the
// text stays text, and an image is just a link.
import { partsOf, renderCode } from "./code.js";
import { make, patch, patchChildren } from "./dom.js";
import { DISPLAY_OPENER, MATHS_EXTENSIONS, renderMaths } from "./maths.js";

const OPEN_BLOCKS = 2; // at the end, which more text may still change
const LONGEST_PARSED_PARAGRAPH = 8000; // marked's time grows with the square of its length
const LONGEST_OPEN_FORMULA = 10_000;
const TAB = "\ufdd0"; // no character; it stands for a tab in code, which marked would make blanks
const FENCED = /^ *(`{3,}|~{3,})[^`\n]*\n[^]*?(?:^ *\1|(?![^]))/gm;

/**
 * A lone "=" in a formula underlines no heading. False leaves the rest to marked.
 * @param {string} source
 */
function lheading(source) {
  return DISPLAY_OPENER.test(source.split("\n\n", 1)[0]) ? undefined : false;
}

const ignore = () => undefined;
globalThis.marked?.use({
  mangle: false,
  breaks: true,
  tokenizer: { html: ignore, tag: ignore, def: ignore, lheading },
  extensions: MATHS_EXTENSIONS,
});

/** @type {Map<string, string>} */
const entities = new Map();

/**
 * marked has escaped the text for HTML.
 * @param {string} text
 */
function unescaped(text) {
  return text.replace(/&#?\w{1,32};/g, (entity) => {
    if (!entities.has(entity))
      entities.set(
        entity,
        new DOMParser().parseFromString(`.${entity}`, "text/html").body.textContent?.slice(1) ??
          entity,
      );
    return entities.get(entity) ?? entity;
  });
}

/**
 * @param {any} token
 * @param {import("./dom.js").Child[]} children
 */
function renderLink(token, children) {
  const href = unescaped(token.href ?? "");
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return token.raw;
  return make("a", { href, target: "_blank", rel: "noopener noreferrer", title: href }, children);
}

/**
 * @param {any} token
 * @param {(tokens: any[]) => import("./dom.js").Child[]} all
 */
function renderTable(token, all) {
  /** @type {(tag: "th" | "td", cells: any[]) => Node} */
  const row = (tag, cells) =>
    make(
      "tr",
      {},
      cells.map((cell, i) => make(tag, { class: token.align[i] ?? false }, all(cell.tokens))),
    );
  const body = token.rows.map((/** @type {any[]} */ cells) => row("td", cells));
  const table = make(
    "table",
    {},
    make("thead", {}, row("th", token.header)),
    make("tbody", {}, body),
  );
  return make("div", { class: "table", tabindex: 0 }, table);
}

/** @param {any} token */
function codeParts(token) {
  return partsOf(token.text.replaceAll(TAB, "\t"));
}

/**
 * @param {any} token
 * @param {() => void} again
 * @returns {Node | string}
 */
function render(token, again) {
  /** @param {any[]} tokens */
  const all = (tokens) => tokens.map((each) => render(each, again));
  switch (token.type) {
    case "space":
      return "";
    case "paragraph":
      return make("p", {}, all(token.tokens));
    case "heading":
      return make(/** @type {"h2"} */ (`h${Math.min(token.depth + 1, 6)}`), {}, all(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return make(token.type, {}, all(token.tokens));
    case "hr":
    case "br":
      return make(token.type);
    case "list":
      return make(
        token.ordered ? "ol" : "ul",
        { start: token.ordered && token.start },
        all(token.items),
      );
    case "list_item":
      return make("li", {}, token.task && (token.checked ? "☑ " : "☐ "), all(token.tokens));
    case "table":
      return renderTable(token, all);
    case "code":
      return renderCode(token.parts ?? codeParts(token), token.lang ?? "", again);
    case "codespan":
      return make("code", {}, unescaped(token.text));
    case "maths":
      return renderMaths(token, again);
    case "link":
      return renderLink(token, all(token.tokens));
    case "image":
      return renderLink(token, [`Image: ${unescaped(token.text) || token.href}`]);
    case "text":
    case "escape":
      return token.tokens ? make("span", {}, all(token.tokens)) : unescaped(token.text);
    default:
      return make("span", { class: "plain" }, token.raw);
  }
}

/**
 * @param {string} text
 * @returns {any[]}
 */
function lex(text) {
  try {
    const lexer = new marked.Lexer();
    const parseInline = lexer.inlineTokens.bind(lexer);
    lexer.inlineTokens = (/** @type {string} */ raw, /** @type {any[]} */ tokens = []) => {
      if (raw.length <= LONGEST_PARSED_PARAGRAPH) return parseInline(raw, tokens);
      tokens.push({ raw });
      return tokens;
    };
    return lexer.lex(`${text}\n`); // marked sees an open fence only up to the end of a line
  } catch {
    return [{ raw: text }]; // such as quotes nested deeper than the stack
  }
}

// For blocks of many rows: the token's member that has those, and what holds them in the page.
/** @type {Record<string, [string, string?] | undefined>} */
const ROWS = { list: ["items"], table: ["rows", "tbody"], code: ["parts", "code"] };

class Block {
  /** @type {ChildNode} */
  node = new Text();
  /** @type {any} */
  token = { raw: "" };
  /** @type {(() => void)[]} each draws again from the row of its index on */
  #agains = [];

  /**
   * @param {any} token
   * @param {number} firstRow
   */
  #render(token, firstRow) {
    this.#agains[firstRow] ??= () => this.node.parentNode && this.#draw(firstRow);
    try {
      const fresh = render(token, this.#agains[firstRow]);
      return typeof fresh === "string" ? new Text(fresh) : /** @type {ChildNode} */ (fresh);
    } catch {
      return new Text(token.raw);
    }
  }

  /** @param {number} firstRow */
  #draw(firstRow) {
    const { token } = this;
    const [name = "", holder] = ROWS[token.type] ?? [];
    /** @param {Node} node */
    const rowsOf = (node) =>
      node instanceof Element && (holder ? node.querySelector(holder) : node);
    const rows = firstRow > 0 && name && rowsOf(this.node);
    const fresh =
      rows && rowsOf(this.#render({ ...token, [name]: token[name].slice(firstRow) }, firstRow));
    if (rows && fresh) patchChildren(rows, [...fresh.childNodes], firstRow);
    else this.node = patch(this.node, this.#render(token, 0));
  }

  /**
   * A block that has only grown keeps all of its rows but the last two.
   * @param {any} token
   */
  show(token) {
    const old = this.token;
    const [name] = ROWS[token.type] ?? [];
    if (token.type === "code") token.parts = codeParts(token);
    const hasGrown =
      old.type === token.type &&
      old.loose === token.loose &&
      token.raw.startsWith(old.raw.trimEnd());
    this.token = token;
    this.#draw(
      hasGrown && name ? Math.max(0, Math.min(old[name].length, token[name].length) - 2) : 0,
    );
  }
}

export class Markdown {
  element = make("div", { class: "markdown" });
  /** @type {Block[]} */
  #blocks = [];
  #text = "";
  // The blocks that are not read again, and the text that they hold.
  #closedCount = 0;
  #closedLength = 0;

  /** @param {string} source */
  show(source) {
    // As marked would, so that its blocks add up to the text.
    const text = source
      .replace(/\r\n?/g, "\n")
      .replace(FENCED, (code) => code.replaceAll("\t", TAB))
      .replace(/^( *)(\t+)/gm, (_, blanks, tabs) => blanks + "    ".repeat(tabs.length));
    if (text === this.#text) return;
    if (!text.startsWith(this.#text.slice(0, this.#closedLength)))
      this.#closedCount = this.#closedLength = 0;
    this.#text = text;
    const tokens = lex(text.slice(this.#closedLength));
    const first = this.#closedCount;
    for (const block of this.#blocks.splice(first + tokens.length)) block.node.remove();
    const open = this.#firstOpen(tokens);
    tokens.forEach((token, i) => {
      const block = (this.#blocks[first + i] ??= new Block());
      if (!block.node.parentNode) this.element.append(block.node);
      if (block.token.raw !== token.raw || block.token.type !== token.type) block.show(token);
      if (
        i < open &&
        this.#closedCount === first + i &&
        text.startsWith(token.raw, this.#closedLength)
      ) {
        this.#closedCount++;
        this.#closedLength += token.raw.length;
      }
    });
  }

  /** @param {any[]} tokens */
  #firstOpen(tokens) {
    const solid = [...tokens.keys()].filter((i) => tokens[i].type !== "space");
    // A formula that has yet to close may take in any number of blocks.
    const mayClose = this.#text.length - this.#closedLength < LONGEST_OPEN_FORMULA;
    const formula = tokens.findIndex(
      ({ type, raw }) => mayClose && type === "paragraph" && DISPLAY_OPENER.test(raw),
    );
    return Math.min(solid.at(-OPEN_BLOCKS) ?? 0, formula < 0 ? Infinity : formula);
  }
}
