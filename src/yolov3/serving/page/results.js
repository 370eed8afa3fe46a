// What was found: the picture, the classes, the list of boxes, and saving them.

import { cssColour, drawForSaving, drawOnScreen } from "./drawing.js";
import { $, counted, percent, say, toJpeg } from "./helpers.js";

const MAX_LISTED = 500;
const UNKNOWN_COLOUR = [128, 128, 128];

export class Results {
  constructor() {
    this.frame = null;
    this.found = null;
    this.useModel({ names: [], colours: [] });
    new ResizeObserver(() => this.draw()).observe($("stage"));
    $("save-picture").onclick = () => this.savePicture();
    $("save-boxes").onclick = () => this.saveBoxes();
  }

  useModel(model) {
    this.model = model;
    this.onlyClass = null;
    this.classRows = new Map();
    $("counts").replaceChildren();
    this.show(this.frame, null);
  }

  /** `found` is the server's answer for this frame, or null while there is none. */
  show(frame, found) {
    this.frame = frame;
    this.found = found;
    const all = found ? found.detections : [];
    this.detections = all.filter((box) => this.onlyClass === null || box.class_id === this.onlyClass);
    this.boxes = this.detections.map((box) => ({ ...box, colour: this.colourOf(box.class_id) }));
    $("hint").hidden = frame !== null;
    $("view").hidden = frame === null;
    $("results").hidden = !found || (!all.length && this.onlyClass === null);
    $("save-picture").disabled = $("save-boxes").disabled = !found;
    const limit = counted(all.length, "box", "boxes");
    say("capped", found?.capped ? `The counts are capped at the best ${limit}. There are more above this threshold.` : "");
    this.listClasses(all);
    this.listBoxes();
    this.draw();
  }

  colourOf(classId) {
    return this.model.colours[classId] || UNKNOWN_COLOUR;
  }

  draw(picked = null) {
    if (this.frame) drawOnScreen($("view"), this.frame.image, this.boxes, picked);
  }

  /** Rows stay in place from frame to frame. Replaced ones could not be clicked while a camera runs. */
  listClasses(all) {
    const counts = new Map(this.onlyClass === null ? [] : [[this.onlyClass, 0]]);
    for (const box of all) counts.set(box.class_id, (counts.get(box.class_id) || 0) + 1);
    for (const [classId, row] of this.classRows) {
      if (counts.has(classId)) continue;
      row.remove();
      this.classRows.delete(classId);
    }
    for (const [classId, count] of counts) {
      const row = this.classRows.get(classId) || this.addClass(classId);
      row.querySelector("b").textContent = count;
      row.querySelector("button").setAttribute("aria-pressed", classId === this.onlyClass);
    }
  }

  addClass(classId) {
    const row = newRow(this.colourOf(classId), this.model.names[classId], "");
    row.onclick = () => {
      this.onlyClass = this.onlyClass === classId ? null : classId;
      this.show(this.frame, this.found);
    };
    $("counts").append(row);
    this.classRows.set(classId, row);
    return row;
  }

  listBoxes() {
    const rows = this.boxes.slice(0, MAX_LISTED).map((box) => {
      const row = newRow(box.colour, box.name, percent(box.confidence));
      const button = row.querySelector("button");
      button.title = `left, top, right, bottom: ${box.xyxy.map(Math.round).join(", ")}`;
      button.onmouseenter = button.onfocus = () => this.draw(box);
      button.onmouseleave = button.onblur = () => this.draw();
      return row;
    });
    $("boxes").replaceChildren(...rows);
    const unlisted = this.boxes.length - rows.length;
    say("unlisted", unlisted ? `${unlisted.toLocaleString("en")} more are in the saved file` : "");
  }

  async savePicture() {
    const name = this.fileName("jpg");
    download(await toJpeg(drawForSaving(this.frame.image, this.boxes)), name);
  }

  saveBoxes() {
    const row = { ...this.found, source: this.frame.name, detections: this.detections };
    download(new Blob([`${JSON.stringify(row)}\n`], { type: "application/json" }), this.fileName("json"));
  }

  fileName(suffix) {
    return `${this.frame.name.replace(/\.\w+$/, "")}-boxes.${suffix}`;
  }
}

function newRow(colour, text, figure) {
  const [row, button, swatch, name, value] = ["li", "button", "i", "span", "b"].map((tag) => document.createElement(tag));
  swatch.style.background = cssColour(colour);
  name.textContent = text;
  value.textContent = figure;
  button.append(swatch, name, value);
  row.append(button);
  return row;
}

function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000); // Safari reads it only after it has asked the user
}
