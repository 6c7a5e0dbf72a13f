// The models view: a card for each slot.
import { ask, deleteModel } from "./api.js";
import { byId, iconButton, make, onAction, patchChildren } from "./dom.js";
import { bytes, compact, count, duration } from "./format.js";
import { messageOf, notify, warn } from "./notices.js";
import { setSetting } from "./settings.js";
import { refreshStatus, server, stateOf } from "./status.js";

const cards = byId("cards", HTMLElement);
/** @type {Map<string, string>} the command that each model is carrying out */
const commands = new Map();

/** @param {Sizes} sizes */
function totalOf({ weight_bytes, batch_bytes, pool_bytes }) {
  return weight_bytes + batch_bytes + pool_bytes;
}

/**
 * @param {number} first
 * @param {number} size
 */
function layersOf(first, size) {
  if (size < 2) return size ? `layer ${first}` : "";
  return `layers ${first}–${first + size - 1}`;
}

/** @param {Share} share */
function factOf(share) {
  const layers = layersOf(share.first_layer, share.layers);
  const experts = layersOf(share.first_expert_layer, share.expert_layers);
  const parts = [
    layers,
    experts && experts !== layers && `experts of ${experts}`,
    `${bytes(totalOf(share))} of ${bytes(share.budget_bytes)}`,
  ];
  return [share.device, parts.filter(Boolean).join(", ")];
}

/** @param {Slot} slot */
function factsOf({ plan, status, level }) {
  if (!plan) return [];
  const all = totalOf(plan);
  const held =
    status === "loaded" ? `up to ${bytes(all)}` : level === 1 ? bytes(plan.weight_bytes) : "none";
  return [
    ...(plan.shares.length > 1 ? plan.shares.map(factOf) : [["Device", plan.device]]),
    ["Format", `${plan.architecture}, ${compact(plan.parameters)}, ${plan.format}`],
    ["Context", `${count(plan.context_tokens)} tokens`],
    ["Weights", bytes(plan.weight_bytes)],
    ["Drafter", plan.drafter && `${plan.drafter}, ${bytes(plan.drafter_bytes ?? 0)}`],
    ["KV pool", `${bytes(plan.pool_bytes)} at ${count(plan.kv_bits)} bits`],
    ["Memory", status === "loading" ? "" : held],
  ].filter(([, value]) => value);
}

/** @param {Slot} slot */
function remarkOn({ status, level, pinned, sleeps_in_seconds, progress, requests, names, error }) {
  const left =
    sleeps_in_seconds === undefined ? "" : duration(Math.max(1, Math.round(sleeps_in_seconds)));
  if (progress) return `${bytes(progress.done_bytes)} of ${bytes(progress.total_bytes)}`;
  if (status === "loading" || status === "downloading") return "Getting ready.";
  if (status === "unloaded")
    return error ? "Its next request tries again." : "It loads at its first request.";
  if (status === "sleeping" && level === 1)
    return `Its weights stay in memory${left && ` for ${left}`}.`;
  if (status === "sleeping") return "It wakes at its next request.";
  if (commands.get(names[0]) === "sleep") return "It sleeps once its requests have ended.";
  if (requests.length) return "At work.";
  if (left) return `Idle. It sleeps in ${left}.`;
  return pinned ? "Idle. It is pinned, and stays awake." : "Idle.";
}

/** @param {Slot} slot */
function renderCard(slot) {
  const [name, ...others] = slot.names;
  const state = stateOf(slot);
  const isMoving = slot.status === "loading" || slot.status === "downloading";
  const share = slot.progress && slot.progress.done_bytes / slot.progress.total_bytes;
  /** @type {(action: string, label: string, isOff: boolean) => Node} */
  const button = (action, label, isOff) =>
    make(
      "button",
      {
        type: "button",
        "data-action": action,
        "data-name": name,
        "aria-disabled": isOff && "true",
      },
      label,
    );
  const isBusy = commands.has(name) || isMoving || !!server.problem;
  return make(
    "section",
    { class: "card model", "aria-label": name },
    make(
      "header",
      {},
      make("h2", {}, name),
      make("span", { class: "state", "data-state": state }, state),
      slot.removable &&
        iconButton("remove", "Remove", { "data-name": name, "aria-disabled": isBusy && "true" }),
    ),
    make(
      "div",
      { class: "about" },
      others.length > 0 && make("p", {}, `Also named ${others.join(", ")}.`),
      make("p", {}, remarkOn(slot)),
      isMoving && make("progress", { value: share, "aria-label": `Progress of ${state}` }),
      slot.error && make("p", { class: "problem" }, slot.error),
      make(
        "dl",
        {},
        factsOf(slot).flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]),
      ),
    ),
    make(
      "footer",
      {},
      slot.status === "loaded" ? button("sleep", "Sleep", isBusy) : button("wake", "Wake", isBusy),
      button("free", "Free memory", isBusy || (slot.status !== "loaded" && slot.level !== 1)),
      slot.chats !== false && button("chat", "Chat", false),
    ),
  );
}

export function drawModels() {
  const slots = server.status?.slots ?? [];
  const nothing = make(
    "p",
    { class: "remark" },
    server.status ? "The server has no models." : "The server has not answered yet.",
  );
  patchChildren(cards, slots.length ? slots.map(renderCard) : [nothing]);
}

/**
 * @param {string} model
 * @param {string} command
 * @param {Promise<unknown>} outcome
 */
async function followCommand(model, command, outcome) {
  commands.set(model, command);
  drawModels();
  await outcome.catch((error) => warn(messageOf(error)));
  commands.delete(model);
  refreshStatus();
}

/**
 * @param {HTMLElement} button
 * @param {"sleep" | "wake_up"} route
 * @param {number} [level]
 */
function sendCommand(button, route, level) {
  const model = button.dataset.name ?? "";
  followCommand(model, route, ask(route, { model, level }));
}

/** @param {HTMLElement} button */
function remove(button) {
  const model = button.dataset.name ?? "";
  if (!confirm(`Remove ${model}? Its files are deleted from the server's disk.`)) return;
  const removal = deleteModel(model).then(() => notify(`Removed ${model}`));
  followCommand(model, "remove", removal);
}

onAction(cards, {
  wake: (button) => sendCommand(button, "wake_up"),
  sleep: (button) => sendCommand(button, "sleep", 1),
  free: (button) => sendCommand(button, "sleep", 2),
  remove,
  chat: (button) => {
    setSetting("model", button.dataset.name ?? "");
    location.hash = "#/";
    refreshStatus();
  },
});
