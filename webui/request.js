// From a branch of messages and the settings to a request of the chat API.
import { dataUrlOf, limitPassedBy } from "./pictures.js";
import { jsonSetting, SAMPLING, settings } from "./settings.js";
import { loadPicture } from "./store.js";

/**
 * A message of the request, with its pictures still apart.
 * @typedef {{role: string, content: string, pictures?: Picture[]}} Turn
 */

/**
 * In a fence longer than any that the file holds.
 * @param {Attachment} file
 */
function fenced({ name, text }) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `File ${JSON.stringify(name)}:\n${fence}\n${text.trimEnd()}\n${fence}`;
}

/**
 * @param {Message} message
 * @returns {Turn & Record<string, unknown>}
 */
function onWire(message) {
  const { role, reasoning, calls } = message;
  const content = [...message.files.map(fenced), message.content].filter(Boolean).join("\n\n");
  if (role === "user") return { role, content, pictures: message.pictures };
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
  /** @type {Turn[]} */
  const turns = settings.system?.trim() ? [{ role: "system", content: settings.system }] : [];
  for (const [i, turn] of branch.map(onWire).entries()) {
    const last = turns.at(-1);
    const isKept =
      turn.role !== "assistant" || turn.content || "tool_calls" in turn || i === branch.length - 1;
    if (turn.role === "user" && last?.role === "user") {
      last.content = [last.content, turn.content].filter(Boolean).join("\n\n");
      last.pictures = [last, turn].flatMap((each) => each.pictures ?? []);
    } else if (isKept) turns.push(turn);
  }
  return turns;
}

/**
 * The turns, each with its pictures as parts before its text.
 * @param {Turn[]} turns
 */
async function withPictures(turns) {
  const all = turns.flatMap((turn) => turn.pictures ?? []);
  const blobs = await Promise.all(all.map(({ id }) => loadPicture(id)));
  const limit = limitPassedBy(blobs);
  if (limit)
    throw new Error(
      `This chat has more than the ${limit} that a request takes. Edit a message to remove some, or start a new chat.`,
    );
  /** @param {Picture} picture */
  const partOf = async (picture) => {
    const blob = blobs[all.indexOf(picture)];
    if (blob) return { type: "image_url", image_url: { url: await dataUrlOf(blob) } };
    // The chat can go on without an earlier picture, as it does with a model that reads only text.
    if (!turns.at(-1)?.pictures?.includes(picture)) return { type: "text", text: "[image]" };
    throw new Error(
      `This browser does not have ${picture.name}. Edit the message to attach it again.`,
    );
  };
  return Promise.all(
    turns.map(async ({ pictures, ...turn }) => {
      if (!pictures?.length) return turn;
      const text = turn.content ? [{ type: "text", text: turn.content }] : [];
      return { ...turn, content: [...(await Promise.all(pictures.map(partOf))), ...text] };
    }),
  );
}

/**
 * The picture that an error's `param` names, such as "messages[2].content[0].image_url".
 * @param {Message[]} branch
 * @param {string} param
 * @returns {Picture | undefined}
 */
export function pictureAt(branch, param) {
  const place = /^messages\W+(\d+)\W+content\W+(\d+)/.exec(param);
  return place ? turnsOf(branch)[Number(place[1])]?.pictures?.[Number(place[2])] : undefined;
}

/**
 * A branch that ends in an answer asks for the rest of that.
 * Throws if a setting cannot be read, or the pictures cannot be sent.
 * @param {Message[]} branch
 * @param {string} model
 */
export async function chatRequest(branch, model) {
  const sampling = SAMPLING.filter((name) => settings[name]).map((name) => [
    name,
    Number(settings[name]),
  ]);
  const schema = jsonSetting("schema");
  return {
    model: model || undefined,
    messages: await withPictures(turnsOf(branch)),
    continue_final_message: branch.at(-1)?.role === "assistant" || undefined,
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
