// The page: one source at a time, whose frames go to the server and then to the results.

import { $, counted, say, sleep } from "./helpers.js";
import { Results } from "./results.js";
import { Busy, Server, Unavailable } from "./server.js";
import { Sliders } from "./sliders.js";
import { Camera, SourceError, Still, openFile } from "./sources.js";

const BUSY_AFTER_MS = { photo: 150, live: 1500 }; // a quick answer needs no sign
const SLOW_AFTER_MS = 8000;
const RETRY_MS = 1000;
const PREVIEW_MS = 100; // between a camera's frames while the server is away

const results = new Results();
const server = new Server(onServerChange);
const sliders = new Sliders(() => {
  showProblem("");
  refresh();
});
let source = null;
let lastGood = null; // the frame to go back to when a source fails
let problem = ""; // with the source; one with the server comes first

function showProblem(text = problem) {
  problem = text;
  say("error", server.problem || problem);
}

function onServerChange(isNewModel) {
  const { model } = server;
  if (isNewModel) {
    $("model").textContent = `${counted(model.names.length, "class", "classes")} at ${model.width}×${model.height}`;
    $("model").title = model.names.join(", ");
    sliders.useModel(model);
    results.useModel(model);
  }
  $("login").hidden = !server.isLocked;
  showProblem();
  if (server.isReady) refresh();
  else showFrame(results.frame, null); // its boxes may no longer be what the sliders say
}

function showFrame(frame, found, pace = "") {
  results.show(frame, found);
  $("status").textContent = found ? `${counted(found.detections.length, "object")}, ${pace}` : "";
  $("status").setAttribute("aria-live", source?.isLive ? "off" : "polite");
}

/** Whatever the source before it still has under way is dropped. */
function use(next, message = "") {
  source?.close();
  source = next;
  say("busy", "");
  showProblem(message);
  showCameraButton();
  if (!source) showFrame(null, null);
  refresh();
}

function fallBack(message = "") {
  use(lastGood && new Still(lastGood), message);
}

function showCameraButton() {
  $("camera").textContent = source?.isLive ? `Stop the ${source.kind}` : "Start the camera";
}

/** One request at a time. Whatever changes meanwhile is covered by the next. */
async function refresh() {
  const own = source;
  if (!own) return;
  own.isStale = true;
  if (own.isRunning) return;
  own.isRunning = true;
  while (own === source && (own.isStale || own.isLive)) {
    own.isStale = false;
    const endBusySign = startBusySign(own);
    await detectNext(own).catch((error) => recover(own, error));
    endBusySign();
  }
  own.isRunning = false;
  showCameraButton();
}

async function detectNext(own) {
  const start = performance.now();
  const frame = await own.next();
  if (own !== source) return;
  if (!server.isReady || (!own.isLive && frame !== results.frame)) showFrame(frame, null);
  const found = await server.detect(frame.blob, sliders.query, own.signal, own.timeout);
  if (!server.isReady) await server.check(); // it has just answered, so it is back
  if (own !== source) return;
  lastGood = frame;
  own.failures = 0;
  const milliseconds = performance.now() - start;
  const rate = (1000 / milliseconds).toFixed(milliseconds > 100 ? 1 : 0);
  showFrame(frame, found, own.isLive ? `${rate} frames a second` : `${milliseconds.toFixed(0)} ms`);
}

async function recover(own, error) {
  if (own !== source) return;
  if (error instanceof SourceError) return fallBack(error.message);
  if (!(error instanceof Unavailable)) return giveUp(own, error.message);
  if (server.isReady && !(error instanceof Busy)) await server.check();
  if (own !== source) return;
  if (!server.isReady) return sleep(PREVIEW_MS); // its return starts the work again
  own.failures = (own.failures || 0) + (error instanceof Busy ? 0 : 1);
  if (own.failures > 1) return giveUp(own, "the server is running, but gave no answer for it");
  say("busy", "The server is busy. Trying again…");
  await sleep(RETRY_MS);
  own.isStale = true;
}

function giveUp(own, cause) {
  if (own.frame === lastGood) lastGood = null;
  fallBack(`${own.name}: ${cause}.`);
}

/** Returns the function that ends it. */
function startBusySign(own) {
  const sign = (text) => own === source && say("busy", text);
  const timers = [
    setTimeout(sign, BUSY_AFTER_MS[own.isLive ? "live" : "photo"], "Working…"),
    setTimeout(sign, SLOW_AFTER_MS, own.isLive && !own.frame ? "Still waiting…" : "Still waiting for the server…"),
  ];
  return () => {
    timers.forEach(clearTimeout);
    sign("");
  };
}

function open(file) {
  if (file) use(openFile(file, server));
}

$("choose").onclick = $("hint").onclick = () => $("file").click();
$("file").onchange = () => {
  open($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
$("camera").onclick = () => (source?.isLive ? fallBack() : use(new Camera()));
$("login").onsubmit = async (event) => {
  event.preventDefault();
  say("error", "Checking the token…");
  await server.unlock($("token").value.trim());
  showProblem();
  if (server.isLocked) $("token").select();
};
document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") open(event.dataTransfer.files[0]);
};
server.check();
