// Short messages to the user, and the clipboard.
import { byId, iconButton, make, onAction } from "./dom.js";

const SHOWN_MS = 2500;
const notices = byId("notices", HTMLElement);
const spoken = byId("spoken", HTMLElement);

onAction(notices, { close: (button) => button.parentElement?.remove() });

/** @param {string} text */
export function notify(text) {
  const notice = make("div", { class: "notice" }, text);
  notices.append(notice);
  setTimeout(() => notice.remove(), SHOWN_MS);
}

/**
 * It stays until it is closed.
 * @param {string} text
 */
export function warn(text) {
  if ([...notices.children].some((notice) => notice.textContent === text)) return;
  notices.append(
    make("div", { class: "notice bad", role: "alert" }, text, iconButton("close", "Dismiss")),
  );
}

/**
 * For screen readers alone.
 * @param {string} text
 */
export function announce(text) {
  spoken.replaceChildren(make("p", {}, text));
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * navigator.clipboard does not exist on a server that is reached by plain HTTP.
 * @param {string} text
 */
export function copy(text) {
  /** @param {ClipboardEvent} event */
  const supply = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (isCopied) notify("Copied");
  else warn("The browser did not allow copying.");
}
