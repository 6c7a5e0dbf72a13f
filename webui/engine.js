// The engine view: rates, the KV cache, and the requests at work.
import { byId, draw, make, patchChildren } from "./dom.js";
import { bytes, count, duration, percent } from "./format.js";
import { renderPlot } from "./plot.js";
import { server } from "./status.js";

const MAP_CELLS = 512;
const MAP_SHAPE = 8; // times as wide as high
const LEAST_COLUMNS = 32;
const PAGE_KINDS = /** @type {const} */ ([
  ["shared", "shared"],
  ["used", "in use"],
  ["cached", "cached"],
  ["free", "free"],
]);

/** @typedef {Status["totals"]} Totals */

/**
 * A point for each two looks at the server, unless `measure` gives none.
 * @param {(now: Totals, change: (name: keyof Totals) => number, seconds: number) => number} measure
 */
function pointsOf(measure) {
  const { history } = server;
  const points = history.slice(1).map(({ clock_seconds, totals }, i) => {
    const before = history[i];
    const value = measure(
      totals,
      (name) => totals[name] - before.totals[name],
      clock_seconds - before.clock_seconds,
    );
    return /** @type {[number, number]} */ ([
      history[history.length - 1].clock_seconds - clock_seconds,
      value,
    ]);
  });
  return points.filter(([, value]) => Number.isFinite(value));
}

function renderPlots() {
  const written = pointsOf((_, change, seconds) => change("generated_tokens") / seconds);
  const read = pointsOf(
    (_, change, seconds) => (change("prompt_tokens") - change("cached_tokens")) / seconds,
  );
  const waits = pointsOf((_, change) => change("first_token_seconds") / change("first_tokens"));
  const queue = [
    { name: "running", points: pointsOf((now) => now.running) },
    { name: "waiting", points: pointsOf((now) => now.waiting) },
  ];
  return make(
    "div",
    { class: "plots" },
    renderPlot("Answers", [{ name: "tokens a second", points: written }], count, 10),
    renderPlot("Prompts", [{ name: "tokens a second", points: read }], count, 10),
    renderPlot("Queue", queue, count, 2),
    renderPlot(
      "Time to first token",
      [{ name: "latest", points: waits, isEvents: true }],
      duration,
      0.1,
    ),
  );
}

/** @param {Slot} slot */
function renderPool({ names, pages }) {
  if (!pages) return undefined;
  const total = pages.used + pages.shared + pages.cached + pages.free;
  const pagesPerCell = Math.ceil(total / MAP_CELLS);
  const cellCount = Math.ceil(total / pagesPerCell);
  const columns = Math.max(LEAST_COLUMNS, Math.ceil(Math.sqrt(cellCount * MAP_SHAPE)));
  let next = 0;
  // A kind with any pages has a cell, at the cost of the larger kinds after it.
  const paths = PAGE_KINDS.map(([kind], index) => {
    const laterKinds = PAGE_KINDS.slice(index + 1).filter(([later]) => pages[later]).length;
    const end = Math.min(next + Math.ceil(pages[kind] / pagesPerCell), cellCount - laterKinds);
    let d = "";
    for (; next < end; next++)
      d += `M${(next % columns) * 10} ${Math.floor(next / columns) * 10}h8v8h-8z`;
    return draw("path", { class: kind, d });
  });
  const shape = {
    viewBox: `0 0 ${columns * 10 - 2} ${Math.ceil(cellCount / columns) * 10 - 2}`,
    "aria-hidden": "true",
  };
  const legend = PAGE_KINDS.map(([kind, word]) =>
    make("li", { class: kind }, make("strong", {}, count(pages[kind])), ` ${word}`),
  );
  const scale = pagesPerCell > 1 ? `${count(pagesPerCell)} pages` : "a page";
  return make(
    "div",
    { class: "pool" },
    make(
      "header",
      {},
      make("h3", {}, names[0]),
      make("small", {}, `A square is ${scale} of ${server.status?.page_tokens} tokens`),
    ),
    draw("svg", shape, paths),
    make("ul", { class: "legend" }, legend),
  );
}

/**
 * @param {string} name
 * @param {number} share
 * @param {string} figure
 * @param {string} remark
 */
function renderGauge(name, share, figure, remark) {
  const bar = make("progress", { value: share || 0, "aria-label": name });
  return make(
    "div",
    { class: "gauge" },
    make("span", {}, name),
    make("strong", {}, figure),
    bar,
    make("small", {}, remark),
  );
}

/** @param {Status} status */
function renderCache({ totals, tiers, slots }) {
  /** @type {(name: string, tier: Tier, flag: string) => Node} */
  const tier = (name, { bytes: size, limit_bytes, hit_pages }, flag) =>
    limit_bytes
      ? renderGauge(
          name,
          size / limit_bytes,
          `${bytes(size)} of ${bytes(limit_bytes)}`,
          `${count(hit_pages)} pages came back`,
        )
      : renderGauge(name, 0, "off", `${flag} turns it on`);
  const rate = totals.cached_tokens / totals.prompt_tokens;
  const pools = slots.map(renderPool).filter(Boolean);
  return make(
    "div",
    { class: "cache" },
    make(
      "section",
      { class: "card", "aria-label": "KV pool" },
      make("h2", {}, "KV pool"),
      pools.length ? pools : make("p", { class: "remark" }, "No model is awake."),
    ),
    make(
      "section",
      { class: "card", "aria-label": "Cache tiers" },
      make("h2", {}, "Cache tiers"),
      renderGauge(
        "Hit rate",
        rate,
        totals.prompt_tokens ? percent(rate) : "–",
        `${count(totals.cached_tokens)} of ${count(totals.prompt_tokens)} prompt tokens`,
      ),
      tier("Host memory", tiers.host, "--kv-host-memory"),
      tier("Disk", tiers.disk, "--kv-dir"),
    ),
  );
}

/**
 * @param {string} model
 * @param {RequestGlance} request
 */
function renderRequest(model, request) {
  const { number, running, seconds, prompt_tokens, read_tokens, cached_tokens, generated_tokens } =
    request;
  const phase = !running ? "waiting" : generated_tokens ? "writing" : "reading";
  const bar = make("progress", { value: read_tokens / prompt_tokens, "aria-label": "Prompt read" });
  const cells = [
    `${model} #${number}`,
    make("span", { class: "state", "data-state": phase }, phase),
    make("span", { class: "read" }, bar, `${count(read_tokens)} of ${count(prompt_tokens)}`),
    count(cached_tokens),
    count(generated_tokens),
    duration(seconds),
  ];
  return make(
    "tr",
    {},
    cells.map((cell) => make("td", {}, cell)),
  );
}

/** @param {Status} status */
function renderRequests({ slots, totals }) {
  const rows = slots.flatMap((slot) =>
    slot.requests.map((each) => renderRequest(slot.names[0], each)),
  );
  const heads = ["Request", "State", "Prompt", "Cached", "Written", "Age"].map((word) =>
    make("th", {}, word),
  );
  const unlisted = totals.running + totals.waiting - rows.length;
  return make(
    "section",
    { class: "card", "aria-label": "Requests" },
    make("h2", {}, "Requests"),
    rows.length
      ? make(
          "div",
          { class: "table", tabindex: 0 },
          make("table", {}, make("thead", {}, make("tr", {}, heads)), make("tbody", {}, rows)),
        )
      : make("p", { class: "remark" }, "None is running or waiting."),
    rows.length > 0 &&
      unlisted > 0 &&
      make("p", { class: "remark" }, `And ${count(unlisted)} more.`),
  );
}

export function drawEngine() {
  const { status } = server;
  const nothing = make("p", { class: "remark" }, "The server has not answered yet.");
  patchChildren(
    byId("panels", HTMLElement),
    status ? [renderPlots(), renderCache(status), renderRequests(status)] : [nothing],
  );
}
