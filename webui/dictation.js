// Recording from the microphone, which is open only while the composer shows that it is.
import { byId } from "./dom.js";
import { clock } from "./format.js";
import { announce, messageOf, warn } from "./notices.js";
import { lacksSpeechModel } from "./status.js";
import { NO_SPEECH_MODEL, transcribe } from "./transcription.js";

/** @typedef {{recorder?: MediaRecorder}} Dictation empty until the browser gives the microphone */

const METER_INTERVAL_MS = 100;
const METER_RANGE_DB = 50;
const INSECURE =
  "Browsers give the microphone only to pages on HTTPS or on localhost. " +
  "Open this page that way, or attach a recording.";
/** @type {Record<string, string>} by the name of the browser's error */
const REFUSALS = {
  NotAllowedError: "This page may not use the microphone. Allow it in the browser's site settings.",
  NotFoundError: "No microphone was found. Connect one, or attach a recording.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

const button = byId("dictate", HTMLButtonElement);
/** @type {Dictation | undefined} */
let dictation;

/** @param {Dictation | undefined} next */
function setDictation(next) {
  dictation = next;
  byId("recording", HTMLElement).hidden = !next;
  byId("recording-state", HTMLElement).textContent = next?.recorder
    ? "Recording"
    : "Waiting for the microphone";
  button.className = next ? "primary" : "quiet";
  button.ariaLabel = button.title = next ? "Finish dictating" : "Dictate";
  button.querySelector("use")?.setAttribute("href", next ? "#i-done" : "#i-microphone");
}

/**
 * Shows the time and the loudness, by which the user can tell that the microphone is muted.
 * @param {MediaStream} stream
 * @returns {() => void} which ends that
 */
function startMeter(stream) {
  const context = new AudioContext();
  const analyser = context.createAnalyser();
  context.createMediaStreamSource(stream).connect(analyser);
  const samples = new Float32Array(analyser.fftSize);
  const startedAt = performance.now();
  const [time, level] = [byId("recording-time", HTMLElement), byId("level", HTMLProgressElement)];
  const timer = setInterval(() => {
    analyser.getFloatTimeDomainData(samples);
    const peak = Math.max(...samples.map(Math.abs));
    level.value = Math.max(0, 1 + (20 * Math.log10(peak)) / METER_RANGE_DB);
    time.textContent = clock((performance.now() - startedAt) / 1000);
  }, METER_INTERVAL_MS);
  return () => {
    clearInterval(timer);
    context.close();
    time.textContent = "";
    level.value = 0;
  };
}

/**
 * Until the recorder is stopped, or its microphone is unplugged.
 * @param {MediaRecorder} recorder
 */
async function record(recorder) {
  recorder.start();
  const stopMeter = startMeter(recorder.stream);
  /** @type {Blob} */
  const sound = await new Promise((resolve) => {
    recorder.ondataavailable = ({ data }) => resolve(data);
  });
  stopMeter();
  // Browsers differ in the format, such as "audio/webm;codecs=opus".
  return new File([sound], `dictation.${/\/(\w+)/.exec(sound.type)?.[1]}`, { type: sound.type });
}

/** @param {string} draft the name of the one that gets the text */
async function dictate(draft) {
  /** @type {Dictation} */
  const own = {};
  /** @type {MediaStream | undefined} */
  let stream;
  setDictation(own);
  try {
    stream = await navigator.mediaDevices.getUserMedia({ audio: true });
    if (dictation !== own) return;
    own.recorder = new MediaRecorder(stream);
    setDictation(own);
    announce("Recording");
    const file = await record(own.recorder);
    if (dictation !== own) return;
    if (file.size) transcribe(file, draft, true);
    else warn("Nothing was recorded. Press the button once, speak, and press it again.");
  } catch (error) {
    const refusal = error instanceof Error && REFUSALS[error.name];
    if (dictation === own) warn(refusal || `The microphone failed: ${messageOf(error)}`);
  } finally {
    for (const track of stream?.getTracks() ?? []) track.stop();
    if (dictation === own) setDictation(undefined);
  }
}

export function isDictating() {
  return !!dictation;
}

/** @param {string} draft the name of the one that gets the text */
export function startDictation(draft) {
  if (lacksSpeechModel()) warn(NO_SPEECH_MODEL);
  else if (!isSecureContext) warn(INSECURE);
  else dictate(draft);
}

export function finishDictation() {
  if (dictation?.recorder) dictation.recorder.stop();
  else setDictation(undefined);
}

export function cancelDictation() {
  dictation?.recorder?.stop();
  setDictation(undefined);
  announce("Discarded the recording");
}

addEventListener("hashchange", finishDictation); // another view would hide that it records
addEventListener("beforeunload", (event) => dictation?.recorder && event.preventDefault());
