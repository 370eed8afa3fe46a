// Where frames come from. A frame is { name, image, blob }: pixels for the canvas, and bytes for the server.

import { newCanvas, sleep, toJpeg } from "./helpers.js";

const PHOTO_TIMEOUT_MS = 180_000; // tiles of a large photo take that long
const FRAME_TIMEOUT_MS = 15_000;
const STALL_MS = 4000;
const JPEG_HEADER_BYTES = 256_000;
const VIDEO_NAME = /\.(mp4|m4v|mov|mkv|webm|avi|wmv|flv|mpe?g|m2?ts|ts|3gp|ogv)$/i;

/** Its message is whole, and names its cause. */
export class SourceError extends Error {}

export function openFile(file, server) {
  return file.type.startsWith("video/") || VIDEO_NAME.test(file.name) ? new VideoFile(file) : new Photo(file, server);
}

class Source {
  constructor(name, isLive) {
    this.name = name;
    this.isLive = isLive;
    this.timeout = isLive ? FRAME_TIMEOUT_MS : PHOTO_TIMEOUT_MS;
    this.controller = new AbortController();
    this.signal = this.controller.signal;
  }

  close() {
    this.controller.abort();
  }
}

/** A frame that is at hand already. */
export class Still extends Source {
  constructor(frame) {
    super(frame.name, false);
    this.frame = frame;
  }

  async next() {
    return this.frame;
  }
}

class Photo extends Source {
  constructor(file, server) {
    super(file.name, false);
    this.file = file;
    this.server = server;
  }

  async next() {
    if (!this.frame) this.frame = { name: this.name, image: await this.pixels(), blob: this.file };
    return this.frame;
  }

  /** Browsers lack some formats, and disagree about which way up others go. So the server converts those. */
  async pixels() {
    const own = (await isPlainJpeg(this.file)) && (await decoded(this.file).catch(() => null));
    return own || decoded(await this.server.convert(this.file, this.signal, this.timeout));
  }
}

/** A JPEG that every browser turns as the server does. They all ignore an orientation that is given in XMP. */
async function isPlainJpeg(file) {
  const header = new TextDecoder("latin1").decode(await file.slice(0, JPEG_HEADER_BYTES).arrayBuffer());
  return header.startsWith("\xff\xd8") && !header.includes("tiff:Orientation");
}

function decoded(blob) {
  const image = new Image();
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = () => reject(new Error("this browser cannot show it"));
    image.src = URL.createObjectURL(blob);
  }).finally(() => URL.revokeObjectURL(image.src));
}

/** It plays at its own pace, and each call of `next` gives the newest frame. */
class Playing extends Source {
  constructor(name) {
    super(name, true);
    this.video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  }

  async next() {
    if (!this.isLive) return this.frame;
    if (!this.started) this.started = this.start();
    await this.started;
    await this.newFrame();
    const image = newCanvas(this.video.videoWidth, this.video.videoHeight);
    image.getContext("2d").drawImage(this.video, 0, 0);
    this.frame = { name: this.name, image, blob: await toJpeg(image) };
    return this.frame;
  }

  async newFrame() {
    let waited = 0;
    while (!this.signal.aborted && !this.hasEnded()) {
      const isNew = this.video.currentTime !== this.time && this.video.videoWidth && !this.isMuted();
      if (isNew && !document.hidden) break;
      if (waited > STALL_MS) throw new SourceError(`No frames are coming from the ${this.kind}, so it was stopped.`);
      if (this.video.paused && !document.hidden) this.video.play().catch(() => {}); // a phone pauses it in the background
      await sleep(10);
      waited = document.hidden ? 0 : waited + 10;
    }
    this.time = this.video.currentTime;
  }
}

export class Camera extends Playing {
  constructor() {
    super("camera");
    this.kind = "camera";
  }

  async start() {
    if (!navigator.mediaDevices) throw new SourceError("Browsers allow the camera only on localhost or over HTTPS.");
    try {
      this.video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
      [this.track] = this.video.srcObject.getVideoTracks();
      if (this.signal.aborted) this.track.stop(); // it was closed while the browser asked for permission
      await this.video.play();
    } catch (error) {
      throw new SourceError(`The camera did not start: ${error.message}`);
    }
  }

  isMuted() {
    return this.track.muted;
  }

  hasEnded() {
    if (this.track.readyState === "ended") throw new SourceError("The camera was lost. Connect it and start it again.");
    return false;
  }

  close() {
    super.close();
    this.track?.stop();
  }
}

class VideoFile extends Playing {
  constructor(file) {
    super(file.name);
    this.kind = "video";
    this.video.src = URL.createObjectURL(file);
  }

  async start() {
    await this.video.play().catch(() => {});
    if (this.video.error || !this.video.videoWidth) {
      throw new SourceError(`This browser cannot play ${this.name}. The command "yolov3 detect" reads more kinds of video.`);
    }
  }

  isMuted() {
    return false;
  }

  /** Its last frame then stays, as a photo would. */
  hasEnded() {
    this.isLive = !this.video.ended;
    return this.video.ended;
  }

  close() {
    super.close();
    this.video.pause();
    URL.revokeObjectURL(this.video.src);
  }
}
