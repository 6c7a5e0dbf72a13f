// Calls of the server's public API. Paths are relative, so a proxy may put it under any prefix.
import { settings } from "./settings.js";

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the server did not answer
   * @param {string} param the member of the request that is at fault
   */
  constructor(message, status, param = "") {
    super(message.replace(/^./, (first) => first.toUpperCase()).replace(/[^.]$/, "$&."));
    this.status = status;
    this.param = param;
  }
}

/**
 * @param {any} error an object, or in Ollama's routes just a sentence
 * @param {number} status
 */
function errorOf(error, status) {
  // The server's own sentence for a missing key is meant for programs.
  const message = String(error.message ?? error).replace(/; send it as .*/, "");
  return new ApiError(message, status, error.param ?? "");
}

/** @returns {Record<string, string>} */
function keyHeaders() {
  const key = settings.key?.trim();
  if (key && /[^ -~]/.test(key))
    throw new ApiError("the API key has a character that no key has", 401);
  return key ? { Authorization: `Bearer ${key}` } : {};
}

/**
 * Throws unless the server answers, and with success.
 * @param {Promise<Response>} answer
 */
async function accepted(answer) {
  const response = await answer.catch(() => {
    throw new ApiError("the server cannot be reached", 0);
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw errorOf(reply?.error ?? `the server answered ${response.status}`, response.status);
}

/**
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
function call(path, body, signal, method = body ? "POST" : "GET") {
  const headers = { ...keyHeaders(), ...(body && { "Content-Type": "application/json" }) };
  return accepted(fetch(path, { method, headers, body: JSON.stringify(body), signal }));
}

/**
 * POSTs a form as fetch() would, which cannot tell how much it has sent.
 * @param {string} path
 * @param {FormData} form
 * @param {AbortSignal} signal
 * @param {(share: number) => void} onUpload
 */
function upload(path, form, signal, onUpload) {
  const request = new XMLHttpRequest();
  request.open("POST", path);
  for (const [name, value] of Object.entries(keyHeaders())) request.setRequestHeader(name, value);
  request.upload.onprogress = ({ loaded, total }) => total && onUpload(loaded / total);
  signal.addEventListener("abort", () => request.abort());
  const { readable, writable } = new TextEncoderStream();
  const writer = writable.getWriter();
  let readCount = 0;
  const answer = new Promise((resolve, reject) => {
    request.onreadystatechange = () => {
      const { readyState, status, responseText } = request;
      if (readyState === XMLHttpRequest.HEADERS_RECEIVED)
        resolve(new Response(readable, { status }));
      writer.write(responseText.slice(readCount));
      readCount = responseText.length;
      if (readyState !== XMLHttpRequest.DONE) return;
      writer.close();
      reject(); // which counts only if no status came
    };
  });
  request.send(form);
  return accepted(answer);
}

/**
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(path, body, signal) {
  return (await call(path, body, signal)).json();
}

/** @param {string} model */
export async function deleteModel(model) {
  await call("api/delete", { model }, undefined, "DELETE");
}

/**
 * It never ends by itself: each stream has a last line, at which its reader stops.
 * @param {Response} response
 */
async function* linesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const piece = await reader?.read().catch(() => undefined);
    if (!piece || piece.done) throw new ApiError("the connection to the server was lost", 0);
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines;
  }
}

/** @param {string} json */
function readEvent(json) {
  const event = JSON.parse(json);
  if (event.error) throw errorOf(event.error, 500);
  return event;
}

/**
 * Yields each chunk of a streamed chat completion.
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* streamChat(body, signal) {
  for await (const line of linesOf(await call("v1/chat/completions", body, signal))) {
    if (line.startsWith("data: [DONE]")) return;
    if (line.startsWith("data: ")) yield readEvent(line.slice("data: ".length));
  }
}

/**
 * Yields each piece of a transcript.
 * @param {Record<string, string | File | undefined>} fields of which the empty ones are left out
 * @param {AbortSignal} signal
 * @param {(share: number) => void} onUpload is told how much of the request is sent
 * @returns {AsyncGenerator<TranscriptDelta>}
 */
export async function* streamTranscription(fields, signal, onUpload) {
  const form = new FormData();
  for (const [name, value] of Object.entries({ stream: "true", ...fields }))
    if (value) form.set(name, value);
  const response = await upload("v1/audio/transcriptions", form, signal, onUpload);
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data: ")) continue;
    const event = readEvent(line.slice("data: ".length));
    if (event.type === "transcript.text.done") return;
    yield event;
  }
}

/**
 * Has the server download a model, and yields its progress.
 * @param {string} model
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<PullProgress>}
 */
export async function* streamPull(model, signal) {
  const response = await call("api/pull", { model, hub_first: true }, signal);
  for await (const line of linesOf(response)) {
    if (!line.trim()) continue;
    const progress = readEvent(line);
    if (progress.status === "success") return;
    yield progress;
  }
}
