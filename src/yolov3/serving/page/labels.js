// Where labels go, by the rules of media/label_layout.py. A rectangle is [left, top, right, bottom].

const MAX_COST = 0.2; // the sum, over all objects, of the share of each that a label hides

const area = ([left, top, right, bottom]) => Math.max(right - left, 0) * Math.max(bottom - top, 0);
const clamp = (value, most) => Math.max(Math.min(value, most), 0);

function overlap(a, b) {
  return area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
}

export class LabelLayout {
  constructor(objects, width, height) {
    Object.assign(this, { objects, width, height, labels: [] });
  }

  /** Take the best corner for a label of this box, or give null if there is no room. It never covers another label. */
  place([left, top, right, bottom], width, height, mayCover) {
    const places = [
      [left, top - height, 0],
      [left, top, 0.02],
      [right - width, top - height, 0.03],
      [right - width, top, 0.04],
      [left, bottom, 0.05],
      [left, bottom - height, 0.06],
      [right - width, bottom, 0.07],
      [right - width, bottom - height, 0.08],
    ];
    let best = null;
    let limit = mayCover ? Infinity : MAX_COST;
    for (const [wantedX, wantedY, penalty] of places) {
      const x = clamp(wantedX, this.width - width);
      const y = clamp(wantedY, this.height - height);
      const label = [x, y, x + width, y + height];
      if (penalty >= limit || this.labels.some((other) => overlap(label, other))) continue;
      const cost = this.objects.reduce((sum, box) => sum + overlap(label, box) / Math.max(area(box), 1), penalty);
      if (cost < limit) {
        best = label;
        limit = cost;
      }
    }
    if (best) this.labels.push(best);
    return best;
  }
}
