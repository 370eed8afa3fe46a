"""Every place where the heads can predict a box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from yolov3.model.graph import Graph
from yolov3.ops.boxes import TINY, centres, cxcywh_to_xyxy, sizes
from yolov3.ops.decoding import HeadKind, decode_boxes
from yolov3.training.heads import head_kind

MIN_ANCHOR_SIDE = 0.5


class Priors(NamedTuple):
    """What the raw outputs of each prediction are relative to."""

    cell: Tensor  # [predictions, 2], column and row
    anchor: Tensor  # [predictions, 2], width and height
    stride: Tensor  # [predictions, 1]
    scale_xy: Tensor  # [predictions, 1]

    def at(self, index: Tensor) -> "Priors":
        return Priors(*(field[index] for field in self))


class AnchorLayout(NamedTuple):
    """Where the predictions of each anchor lie among all of them."""

    first: Tensor  # [anchors], the index of its prediction in the top left cell
    per_cell: Tensor  # [anchors], how far it is to the next cell
    grid: Tensor  # [anchors, 2], its head's columns and rows
    stride: Tensor  # [anchors, 1]


class AnchorGrid:
    """Predictions are numbered in the order head, row, column, anchor."""

    def __init__(self, graph: Graph, grids: Sequence[tuple[int, int]], device: torch.device) -> None:
        """`grids` holds each head's rows and columns."""
        self.count = 0
        # The grid takes only a box's four values, and so a Gaussian head's are like YOLOv3's.
        self._kind: HeadKind = "new_coords" if head_kind(graph) == "new_coords" else "yolo"
        priors = []
        layouts = []
        for (index, head), (rows, columns) in zip(graph.heads.items(), grids):
            stride = graph.strides()[index]
            anchors = torch.tensor(head.own_anchors, dtype=torch.float32).clamp(min=MIN_ANCHOR_SIDE)
            per_cell = len(anchors)
            row, column, anchor = torch.cartesian_prod(*map(torch.arange, (rows, columns, per_cell))).T
            ones = torch.ones(len(anchor), 1)
            cells = torch.column_stack([column, row]).float()
            priors.append(Priors(cells, anchors[anchor], stride * ones, head.scale_xy * ones))
            layouts.append(
                AnchorLayout(
                    first=self.count + torch.arange(per_cell),
                    per_cell=torch.full([per_cell], per_cell),
                    grid=torch.tensor([[columns, rows]] * per_cell),
                    stride=torch.full([per_cell, 1], stride),
                )
            )
            self.count += len(anchor)
        self.priors = Priors(*(torch.cat(field).to(device) for field in zip(*priors)))
        self._anchors = AnchorLayout(*(torch.cat(field).to(device) for field in zip(*layouts)))

    def decode(self, raw: Tensor, index: Tensor | None = None) -> Tensor:
        """The xyxy boxes of the raw outputs of the predictions `index`, or of all."""
        priors = self.priors if index is None else self.priors.at(index)
        return cxcywh_to_xyxy(decode_boxes(raw, priors.cell, priors.anchor, priors.stride, priors.scale_xy, self._kind))

    def encode(self, xyxy: Tensor, index: Tensor) -> Tensor:
        """What the predictions `index` should output for a box: σ(tx), σ(ty), and tw and th.

        With `new_coords`, the last two are σ(tw) and σ(th).
        """
        priors = self.priors.at(index)
        offsets = (centres(xyxy) / priors.stride - priors.cell - 0.5) / priors.scale_xy + 0.5
        growth = sizes(xyxy).clamp(min=TINY) / priors.anchor
        encoded_sizes = (growth.sqrt() / 2).clamp(max=1) if self._kind == "new_coords" else growth.log()
        return torch.cat([offsets.clamp(0, 1), encoded_sizes], -1)

    def activate(self, raw: Tensor) -> Tensor:
        """Raw outputs, in the terms of `encode`."""
        if self._kind == "new_coords":
            return raw.sigmoid()
        return torch.cat([raw[..., :2].sigmoid(), raw[..., 2:]], -1)

    def candidates(self, xyxy: Tensor, with_neighbours: bool) -> Tensor:
        """For each box, every anchor's prediction in the cell of its centre, and perhaps in the two nearest cells."""
        place = centres(xyxy)[..., None, :] / self._anchors.stride
        column, row = place.floor().long().unbind(-1)
        cells = [(column, row)]
        if with_neighbours:
            sideways, vertical = torch.where(place % 1 < 0.5, -1, 1).unbind(-1)
            cells += [(column + sideways, row), (column, row + vertical)]
        return torch.cat([self._index(column, row) for column, row in cells], -1)

    def _index(self, column: Tensor, row: Tensor) -> Tensor:
        """A cell outside the grid counts as the nearest one inside."""
        columns, rows = self._anchors.grid.unbind(-1)
        column = torch.minimum(column.clamp(min=0), columns - 1)
        row = torch.minimum(row.clamp(min=0), rows - 1)
        return self._anchors.first + (row * columns + column) * self._anchors.per_cell
