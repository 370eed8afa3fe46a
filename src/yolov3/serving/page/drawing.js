// An image with its boxes, on the screen or for a file. A box is { name, confidence, xyxy, colour, class_id }.

import { newCanvas, percent } from "./helpers.js";
import { LabelLayout } from "./labels.js";

const FONT_SIZE = 13; // in CSS pixels, so it is the same on a phone as on a desk
const LABEL_HEIGHT = 18;
const PADDING = 4;
const MAX_LETTERS = 40;
const MAX_LABELS = 300; // more never fit
const MAX_SAVED_PIXELS = 16_000_000; // an iPhone refuses a larger canvas
const USUAL_SIDES = 1100; // width plus height of a saved image whose labels have their size on the screen

const sizeOf = (image) => [image.naturalWidth || image.width, image.naturalHeight || image.height];

export const cssColour = (colour) => `rgb(${colour.join(",")})`;

/** Fill the canvas, at the screen's own resolution. A box that is `picked` is drawn alone. */
export function drawOnScreen(canvas, image, boxes, picked) {
  const ratio = window.devicePixelRatio;
  canvas.width = Math.round(canvas.clientWidth * ratio);
  canvas.height = Math.round(canvas.clientHeight * ratio);
  const [width, height] = sizeOf(image);
  const scale = Math.min(canvas.clientWidth / width, canvas.clientHeight / height);
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.translate((canvas.clientWidth - width * scale) / 2, (canvas.clientHeight - height * scale) / 2);
  draw(pen, image, picked ? [picked] : boxes, scale);
}

/** A new canvas of the image's own size. Lines and letters grow with it. */
export function drawForSaving(image, boxes) {
  const [width, height] = sizeOf(image);
  const shrink = Math.min(Math.sqrt(MAX_SAVED_PIXELS / (width * height)), 1);
  const canvas = newCanvas(Math.ceil(width * shrink), Math.ceil(height * shrink));
  const zoom = Math.max(Math.min((canvas.width + canvas.height) / USUAL_SIDES, canvas.width / 100, canvas.height / 100), 1);
  const pen = canvas.getContext("2d");
  pen.scale(zoom, zoom);
  draw(pen, image, boxes, shrink / zoom);
  return canvas;
}

function draw(pen, image, boxes, scale) {
  const [width, height] = sizeOf(image).map((side) => side * scale);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(image, 0, 0, width, height);
  const marks = boxes.map((box) => ({ ...box, xyxy: box.xyxy.map((value) => value * scale) }));
  pen.lineWidth = 2;
  for (const { xyxy, colour } of [...marks].reverse()) {
    const [left, top, right, bottom] = xyxy;
    pen.strokeStyle = cssColour(colour);
    pen.strokeRect(left + 1, top + 1, right - left - 2, bottom - top - 2);
  }
  drawLabels(pen, marks, new LabelLayout(marks.map((mark) => mark.xyxy), width, height));
}

/** The best box of each class gets its whole label, which explains the colour. Others shrink or give way. */
function drawLabels(pen, marks, layout) {
  const best = new Map([...marks].reverse().map((mark) => [mark.class_id, mark]));
  const isEssential = (mark) => best.get(mark.class_id) === mark;
  const inTurn = [...marks.filter(isEssential), ...marks.filter((mark) => !isEssential(mark))];
  pen.font = `600 ${FONT_SIZE}px system-ui, sans-serif`;
  pen.textBaseline = "middle";
  for (const mark of inTurn.slice(0, MAX_LABELS)) {
    const score = percent(mark.confidence);
    for (const text of [`${mark.name.slice(0, MAX_LETTERS)} ${score}`, score]) {
      const width = pen.measureText(text).width + 2 * PADDING;
      const place = layout.place(mark.xyxy, width, LABEL_HEIGHT, isEssential(mark));
      if (!place) continue;
      const [x, y] = place;
      pen.fillStyle = cssColour(mark.colour);
      pen.fillRect(x, y, width, LABEL_HEIGHT);
      pen.fillStyle = isLight(mark.colour) ? "black" : "white";
      pen.fillText(text, x + PADDING, y + LABEL_HEIGHT / 2 + 0.5);
      break;
    }
  }
}

const isLight = ([red, green, blue]) => 0.299 * red + 0.587 * green + 0.114 * blue > 140;
