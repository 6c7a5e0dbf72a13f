// The page: which view is shown, the sidebar's drawer, and the banner about the server.
import { openChat } from "./chat.js";
import { offerComposer } from "./composer.js";
import { byId, onAction } from "./dom.js";
import { drawEngine } from "./engine.js";
import { drawModels } from "./models.js";
import "./pulling.js";
import { openSettings } from "./settings_dialog.js";
import { drawSidebar } from "./sidebar.js";
import { refreshStatus, server, statusNews } from "./status.js";
import { conversations, openStore, storeNews } from "./store.js";

const TITLES = { chat: "Chat", models: "Models", engine: "Engine" };
const main = byId("main", HTMLElement);
const menu = byId("menu", HTMLButtonElement);
/** @type {keyof TITLES} */
let view = "chat";

/** @param {boolean} isOpen */
function showDrawer(isOpen) {
  const wasOpen = main.inert;
  document.body.classList.toggle("drawer", isOpen);
  menu.ariaExpanded = String(isOpen);
  main.inert = isOpen;
  if (isOpen) byId("new-chat", HTMLElement).focus();
  else if (wasOpen) menu.focus();
}

function drawView() {
  const { problem } = server;
  const lacksKey = problem?.status === 401;
  const words = problem ? problem.message + (lacksKey ? "" : " Trying again.") : "";
  const text = byId("banner-text", HTMLElement);
  if (text.textContent !== words) text.textContent = words;
  byId("banner", HTMLElement).hidden = !problem;
  byId("enter-key", HTMLElement).hidden = !lacksKey;
  main.classList.toggle("stale", !!problem);
  if (view === "models") drawModels();
  if (view === "engine") drawEngine();
}

function shownId() {
  return /^#\/chat\/(.*)/.exec(location.hash)?.[1] ?? "";
}

function route() {
  if (shownId() && !conversations.has(shownId())) history.replaceState(null, "", "#/");
  view = location.hash === "#/models" ? "models" : location.hash === "#/engine" ? "engine" : "chat";
  document.body.dataset.view = view;
  byId("heading", HTMLElement).textContent = TITLES[view];
  for (const name of Object.keys(TITLES)) byId(name, HTMLElement).hidden = name !== view;
  for (const link of byId("views", HTMLElement).querySelectorAll("a"))
    link.ariaCurrent = link.hash === (location.hash || "#/") ? "page" : null;
  showDrawer(false);
  drawSidebar();
  drawView();
  document.title = `${conversations.get(shownId())?.title || TITLES[view]} · pagoda`;
  if (view === "chat") openChat(shownId());
  if (view === "chat") offerComposer();
}

onAction(document.body, {
  menu: () => showDrawer(true),
  "close-menu": () => showDrawer(false),
  settings: () => openSettings(),
  "enter-key": () => openSettings("key"),
});
byId("sidebar", HTMLElement).addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")) showDrawer(false);
});
byId("sidebar", HTMLElement).addEventListener(
  "keydown",
  ({ key }) => key === "Escape" && showDrawer(false),
);
matchMedia("(max-width: 800px)").addEventListener("change", () => showDrawer(false));
statusNews.addEventListener("change", drawView);
refreshStatus();
await openStore();
addEventListener("hashchange", route);
storeNews.addEventListener("change", () => shownId() && !conversations.has(shownId()) && route());
document.body.classList.remove("starting");
route();
