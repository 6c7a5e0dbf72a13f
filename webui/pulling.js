// The form in the models view that has the server download a model, one at a time.
import { ApiError, streamPull } from "./api.js";
import { byId, make, onAction, patchChildren } from "./dom.js";
import { bytes } from "./format.js";
import { messageOf, notify } from "./notices.js";
import { refreshStatus } from "./status.js";

const form = byId("pull", HTMLFormElement);
const input = byId("pull-name", HTMLInputElement);
const news = byId("pull-news", HTMLElement);
/** @type {AbortController | undefined} while a model is being pulled */
let stopper;

/** @param {AbortController | undefined} next */
function setStopper(next) {
  stopper = next;
  input.readOnly = !!next;
  byId("pull-start", HTMLElement).hidden = !!next;
  byId("pull-cancel", HTMLElement).hidden = !next;
  if (!form.closest("[hidden]")) input.focus();
}

/** @param {PullProgress} progress */
function showProgress({ status, total, completed = 0 }) {
  const words = total ? `${status}: ${bytes(completed)} of ${bytes(total)}` : status;
  const bar = make("progress", { value: total ? completed / total : undefined });
  patchChildren(news, [make("label", { class: "wait" }, bar, words)]);
}

/** @param {unknown} error */
function showProblem(error) {
  const lacksKey = error instanceof ApiError && [401, 403].includes(error.status);
  news.replaceChildren(
    make("p", { class: "problem", role: "alert" }, messageOf(error)),
    lacksKey ? make("button", { type: "button", "data-action": "enter-key" }, "Enter the key") : "",
  );
}

/** @param {string} name */
async function pull(name) {
  const own = new AbortController();
  setStopper(own);
  showProgress({ status: "Asking the server" });
  try {
    for await (const progress of streamPull(name, own.signal)) showProgress(progress);
    news.replaceChildren();
    input.value = "";
    notify(`Pulled ${name}`);
  } catch (error) {
    if (own.signal.aborted)
      news.replaceChildren(make("p", { class: "remark" }, "Cancelled. Pull it again to go on."));
    else showProblem(error);
  }
  setStopper(undefined);
  refreshStatus();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!stopper && input.value.trim()) pull(input.value.trim());
});
onAction(form, { cancel: () => stopper?.abort() });
