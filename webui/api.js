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
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 */
async function call(path, body, signal) {
  const key = settings.key?.trim();
  if (key && /[^ -~]/.test(key))
    throw new ApiError("the API key has a character that no key has", 401);
  const headers = new Headers(body && { "Content-Type": "application/json" });
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, options).catch(() => {
    throw new ApiError("the server cannot be reached", 0);
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  // The server's own sentence for a missing key is meant for programs.
  const message = String(reply?.error?.message ?? `the server answered ${response.status}`);
  throw new ApiError(
    message.replace(/; send it as .*/, ""),
    response.status,
    reply?.error?.param ?? "",
  );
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

/**
 * Yields each chunk of a streamed chat completion.
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* streamChat(body, signal) {
  const response = await call("v1/chat/completions", body, signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const piece = await reader?.read().catch(() => undefined);
    if (!piece || piece.done) throw new ApiError("the connection to the server was lost", 0);
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line.startsWith("data: [DONE]")) return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message, 500, chunk.error.param ?? "");
      yield chunk;
    }
  }
}
