// The server's status, asked for once a second while the page is visible.
import { ApiError, ask } from "./api.js";
import { settings, settingsNews } from "./settings.js";

const INTERVAL_MS = 1000;
const REFUSED_INTERVAL_MS = 15_000; // each refusal is a line in the server's log
const PATIENCE_MS = 8000;
export const HISTORY_SECONDS = 120;

export const server = {
  /** @type {Status | null} the last that came, which may be stale */
  status: null,
  /** @type {ApiError | null} why the last try failed */
  problem: null,
  /** @type {Pick<Status, "clock_seconds" | "totals">[]} oldest first */
  history: [],
};
export const statusNews = new EventTarget();

let timer = 0;
let latest = 0;

/** @param {Status} status */
function remember(status) {
  const { clock_seconds, totals } = status;
  const past = server.status?.created === status.created ? server.history : [];
  server.history = past.filter((each) => each.clock_seconds > clock_seconds - HISTORY_SECONDS);
  // Two looks in quick succession would make a wild rate.
  if (clock_seconds - (server.history.at(-1)?.clock_seconds ?? -Infinity) > 0.5)
    server.history.push({ clock_seconds, totals });
  server.status = status;
}

export async function refreshStatus() {
  clearTimeout(timer);
  const own = ++latest;
  const result = await ask("status", undefined, AbortSignal.timeout(PATIENCE_MS)).catch((error) =>
    error instanceof ApiError ? error : new ApiError("the server's reply cannot be read", 0),
  );
  if (own !== latest) return;
  server.problem = result instanceof ApiError ? result : null;
  if (!server.problem) remember(result);
  const pause = server.problem?.status === 401 ? REFUSED_INTERVAL_MS : INTERVAL_MS;
  if (!document.hidden) timer = setTimeout(refreshStatus, pause);
  statusNews.dispatchEvent(new Event("change"));
}

/** @param {string} name */
export function slotOf(name) {
  return server.status?.slots.find((slot) => slot.names.includes(name));
}

// All but those that are known not to chat.
export function chatSlots() {
  return server.status?.slots.filter((slot) => slot.chats !== false) ?? [];
}

export function speechSlots() {
  return server.status?.slots.filter((slot) => slot.hears) ?? [];
}

/**
 * The user's choice if it is among `slots`, or else a model that is awake, or else the first.
 * @param {Slot[]} slots
 */
function modelAmong(slots, choice = "") {
  if (!server.status || slots.some((slot) => slot.names.includes(choice))) return choice;
  return (slots.find((slot) => slot.status === "loaded") ?? slots[0])?.names[0] ?? "";
}

export function chosenModel() {
  return modelAmong(chatSlots(), settings.model);
}

export function speechModel() {
  return modelAmong(speechSlots(), settings.speech);
}

export function lacksSpeechModel() {
  return !!server.status && !speechModel();
}

export function onlyTranscribes() {
  return !!server.status && !chosenModel() && !!speechModel();
}

/** @param {Slot} slot */
export function stateOf(slot) {
  const words = { loaded: "awake", sleeping: "asleep", unloaded: "not loaded" };
  if (slot.status === "loading" || slot.status === "downloading") return slot.status;
  return slot.error && slot.status !== "loaded" ? "failed" : words[slot.status];
}

document.addEventListener("visibilitychange", () => document.hidden || refreshStatus());
settingsNews.addEventListener("key", refreshStatus);
