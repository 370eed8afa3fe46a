export const $ = (id) => document.getElementById(id);

export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

export const percent = (score) => `${Math.round(score * 100)}%`;

/** An element is hidden while it has nothing to say. */
export function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // or a screen reader would read it out again
  $(id).hidden = !text;
}

export function newCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

export function toJpeg(canvas) {
  return new Promise((done) => canvas.toBlob(done, "image/jpeg", 0.92));
}
