// From a branch of messages and the settings to a request of the chat API.
import { jsonSetting, SAMPLING, settings } from "./settings.js";

/**
 * In a fence longer than any that the file holds.
 * @param {Attachment} file
 */
function fenced({ name, text }) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `File ${JSON.stringify(name)}:\n${fence}\n${text.trimEnd()}\n${fence}`;
}

/** @param {Message} message */
function onWire(message) {
  const { role, reasoning, calls } = message;
  const content = [...message.files.map(fenced), message.content].filter(Boolean).join("\n\n");
  if (role === "tool") return { role, content, tool_call_id: message.callId };
  // A call that was cut short has no whole arguments.
  const tool_calls = (message.ending === "tool_calls" ? calls : []).map(({ id, ...called }) => ({
    id,
    type: "function",
    function: called,
  }));
  return {
    role,
    content,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(tool_calls.length && { tool_calls }),
  };
}

/**
 * An answer that failed before its first word is left out. Some templates insist on turns, so the
 * questions around it become one.
 * @param {Message[]} branch
 */
function turnsOf(branch) {
  /** @type {ReturnType<typeof onWire>[]} */
  const turns = [];
  for (const turn of branch.map(onWire)) {
    const last = turns.at(-1);
    if (turn.role === "user" && last?.role === "user") last.content += `\n\n${turn.content}`;
    else if (turn.role !== "assistant" || turn.content || "tool_calls" in turn) turns.push(turn);
  }
  return turns;
}

/**
 * Throws if a setting cannot be read.
 * @param {Message[]} branch
 * @param {string} model
 */
export function chatRequest(branch, model) {
  const system = settings.system?.trim() ? [{ role: "system", content: settings.system }] : [];
  const sampling = SAMPLING.filter((name) => settings[name]).map((name) => [
    name,
    Number(settings[name]),
  ]);
  const schema = jsonSetting("schema");
  return {
    model: model || undefined,
    messages: [...system, ...turnsOf(branch)],
    ...Object.fromEntries(sampling),
    reasoning_effort: settings.thinking || undefined,
    response_format:
      schema === undefined
        ? undefined
        : { type: "json_schema", json_schema: { name: "answer", schema } },
    tools: jsonSetting("tools"),
  };
}

/**
 * The key is left to a variable, so that the command can be shown to others.
 * @param {object} request
 */
export function asCurl(request) {
  /** @param {string} text */
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(new URL("v1/chat/completions", location.href).href)}`,
    "-H 'Content-Type: application/json'",
    ...(settings.key?.trim() ? ['-H "Authorization: Bearer $PAGODA_API_KEY"'] : []),
    `--data-binary @- <<'END'\n${JSON.stringify(request, null, 2)}\nEND\n`,
  ].join(" \\\n  ");
}
