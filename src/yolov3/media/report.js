"use strict";

/** A cell's number, or NaN if it has none. */
function numberIn(cell) {
  return parseFloat(cell.textContent.replace(/,/g, ""));
}

/** Sort by the heading's column, and the other way on the next click. Cells without a number stay last. */
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const isText = heading.classList.contains("text");
  const alphabet = new Intl.Collator(undefined, { numeric: true });
  const compareTexts = (a, b) => sign * alphabet.compare(a.key, b.key);
  const compareNumbers = (a, b) => isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0;
  const entries = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: isText ? cell.textContent : numberIn(cell) };
  });
  body.textContent = "";
  for (const { row } of entries.sort(isText ? compareTexts : compareNumbers)) body.append(row);
}

/** Fill the window with the image. Where that would be no larger, as on a phone, it scrolls instead. */
function enlarge(image) {
  const filling = Math.min(innerWidth, (innerHeight * image.naturalWidth) / image.naturalHeight);
  const copy = new Image(filling >= 1.4 * image.clientWidth ? filling : 2 * image.clientWidth);
  copy.src = image.src;
  copy.alt = image.alt;
  const caption = document.createElement("figcaption");
  caption.textContent = image.alt;
  const button = document.createElement("button");
  button.textContent = "×";
  button.setAttribute("aria-label", "Close");

  const overlay = document.createElement("figure");
  overlay.id = "enlarged";
  overlay.append(copy, caption, button);
  overlay.addEventListener("click", () => {
    overlay.remove();
    image.focus({ preventScroll: true });
  });
  document.body.append(overlay);
  overlay.scrollLeft = (overlay.scrollWidth - overlay.clientWidth) / 2;
  button.focus();
}

/** Fade the edge beyond which there is more, so that a number that is cut off is not taken for a whole one. */
function showOverflow(box) {
  box.classList.toggle("has-more", box.scrollLeft + box.clientWidth < box.scrollWidth - 1);
}

for (const box of document.querySelectorAll(".scrolls")) {
  box.addEventListener("scroll", () => showOverflow(box));
  new ResizeObserver(() => showOverflow(box)).observe(box);
}
for (const button of document.querySelectorAll("th button")) {
  button.parentElement.addEventListener("click", () => sortBy(button.parentElement));
}
for (const image of document.images) {
  image.tabIndex = 0;
  image.addEventListener("click", () => enlarge(image));
  image.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the same key would press the button that closes it
    enlarge(image);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.getElementById("enlarged")?.click();
});
