// The two thresholds. One that has not been moved is not sent, so the server's own holds, for each class.

import { $ } from "./helpers.js";

const NAMES = ["conf", "iou"];

export class Sliders {
  constructor(onChange) {
    this.query = {};
    for (const name of NAMES) {
      $(name).oninput = () => {
        this.query[name] = $(name).value;
        $(`${name}-value`).value = Number($(name).value).toFixed(2);
        onChange();
      };
    }
  }

  useModel(model) {
    this.query = {};
    for (const name of NAMES) {
      $(name).value = model[name];
      $(`${name}-value`).value = model[name].toLocaleString("en", { minimumFractionDigits: 2 });
    }
    if (Object.keys(model.class_conf).length) $("conf-value").value = "by class";
  }
}
