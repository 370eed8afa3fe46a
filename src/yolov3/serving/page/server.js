// Requests to the server, and a watch on whether it is there.

const WATCH_MS = 2000;
const WATCH_TIMEOUT_MS = 5000;
const STOPPED = "The server cannot be reached. The page carries on when it is back.";
const HUNG = "The server is not answering. The page carries on when it does.";
const LOCKED = "This server needs its token.";
const WRONG_TOKEN = "That token is wrong. Check it and try again.";
const IMPOSSIBLE_TOKEN = "That is not the token: a token has no spaces, curly quotes or accents. Was one copied with it?";

/** The request was not at fault, and may succeed later. */
export class Unavailable extends Error {}
export class Busy extends Unavailable {}
class Locked extends Unavailable {}

export class Server {
  /** `onChange` is called when the server goes, comes back, or has another model. */
  constructor(onChange) {
    this.model = null;
    this.problem = "";
    this.isLocked = false;
    this.token = "";
    this.onChange = onChange;
    this.checks = 0;
  }

  get isReady() {
    return this.model !== null && !this.problem;
  }

  unlock(token) {
    if (!/^[!-~]+$/.test(token)) return this.update(this.model, new Locked(token ? IMPOSSIBLE_TOKEN : LOCKED));
    this.token = token;
    return this.check();
  }

  /** Ask for the model's description, now and then every few seconds. Only the latest check counts. */
  async check() {
    const number = ++this.checks;
    clearTimeout(this.timer);
    let model = this.model;
    let error = null;
    try {
      model = await this.request("model", {}, WATCH_TIMEOUT_MS, (response) => response.json());
    } catch (failure) {
      error = failure;
    }
    if (number !== this.checks) return;
    this.update(model, error);
    if (!this.isLocked) this.timer = setTimeout(() => this.check(), WATCH_MS);
  }

  update(model, error) {
    const problem = error ? error.message : "";
    const isNewModel = identity(model) !== identity(this.model);
    const hasChanged = isNewModel || problem !== this.problem;
    Object.assign(this, { model, problem, isLocked: error instanceof Locked });
    if (hasChanged) this.onChange(isNewModel);
  }

  detect(blob, query, signal, timeout) {
    return this.upload(`detect?${new URLSearchParams(query)}`, blob, signal, timeout, (response) => response.json());
  }

  /** The image as the detector sees it, upright and on white, as a JPEG. */
  convert(blob, signal, timeout) {
    return this.upload("annotate?conf=1&tile=false&heatmap=false", blob, signal, timeout, (response) => response.blob());
  }

  async upload(path, body, signal, timeout, read) {
    if (!this.isReady) throw new Unavailable(this.problem);
    // A browser often reports a refusal that comes during the upload as a lost connection.
    const limit = this.model.max_upload_bytes;
    if (body.size > limit) throw new Error(`the limit for an upload is ${limit / 1e6} MB`);
    return this.request(path, { method: "POST", body, signal }, timeout, read);
  }

  /** Paths are relative, so that the page works under a proxy's path too. */
  async request(path, { signal, ...options }, timeout, read) {
    const controller = new AbortController();
    const abort = () => controller.abort();
    const timer = setTimeout(abort, timeout);
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    const headers = this.token ? { Authorization: `Bearer ${this.token}` } : {};
    let refusal;
    try {
      const response = await fetch(path, { ...options, headers, signal: controller.signal, cache: "no-store" });
      if (response.ok) return await read(response);
      refusal = await this.refusal(response);
    } catch {
      refusal = new Unavailable(controller.signal.aborted ? HUNG : STOPPED);
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
    throw refusal;
  }

  async refusal(response) {
    if (response.status === 401) return new Locked(this.token ? WRONG_TOKEN : LOCKED);
    const { detail } = await response.json().catch(() => ({})); // a proxy answers in HTML
    if (response.status === 503 && detail) return new Busy(detail);
    if (response.status > 500) return new Unavailable(STOPPED);
    if (typeof detail === "string") return new Error(detail);
    return new Error(response.status === 413 ? "it is too large to upload" : `the server answered ${response.status}`);
  }
}

/** The back end is left out: a server may move from the CPU to a GPU while it runs. */
const identity = (model) => JSON.stringify({ ...model, backend: null });
