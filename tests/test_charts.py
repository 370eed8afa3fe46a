"""Charts put their marks where their axes say."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolov3.media.charts import MOST_TICKS, Chart, Series, _ticks, matrix_chart

RED = (255, 0, 0)
BLUE = (0, 0, 255)


def middle(image, colour):
    rows, columns = np.nonzero((np.asarray(image) == colour).all(2))
    return np.array([columns.mean(), rows.mean()])


@pytest.mark.parametrize(("y_range", "upward"), [((0, 10), True), ((10, 0), False)])
def test_marks_lie_in_proportion_to_their_values(y_range, upward):
    marks = [(0, 0, "red"), (4, 10, "blue"), (1, 7, "lime")]
    series = [Series([x], [y], colour=colour, kind="dots", size=5) for x, y, colour in marks]
    image = Chart("title", "x", "y", series, (0, 4), y_range).draw()
    start, end, between = (middle(image, colour) for colour in (RED, BLUE, (0, 255, 0)))
    np.testing.assert_allclose((between - start) / (end - start), [0.25, 0.7], atol=0.005)
    assert end[0] > start[0] and (end[1] < start[1]) == upward


def test_bars_are_as_high_as_their_values():
    series = [
        Series([1], [30], colour="red", kind="bars", size=1),
        Series([3], [90], colour="blue", kind="bars", size=1),
    ]
    pixels = np.asarray(Chart("", "", "", series, (0, 4)).draw())
    red, blue = ((pixels == colour).all(2).sum() for colour in (RED, BLUE))
    assert red / blue == pytest.approx(1 / 3, abs=0.01)


@given(st.floats(1e-12, 1e30))
def test_ticks_are_few_and_say_their_values(top):
    ticks = _ticks((0, top))
    assert 3 <= len(ticks) <= MOST_TICKS + 1 and max(ticks) <= top * 1.000001
    assert [float(text.replace(",", "")) for text in ticks.values()] == pytest.approx(list(ticks))


@settings(max_examples=15)
@given(st.lists(st.floats(width=32), max_size=4), st.text(max_size=22).map(lambda text: " ".join(text.split())))
def test_any_values_and_labels_can_be_drawn(values, label):
    image = Chart("title", "x", "y", [Series(range(len(values)), values, label)]).draw(300, 240)
    assert image.width == 300 and (image.height > 240) == bool(label)


def test_a_matrix_is_darkest_where_a_row_has_most():
    image = matrix_chart(np.array([[0, 1_000_000], [0, 0]]), ["a", "b"], ["a", "b"], "", "x", "y")
    x, y = middle(image, (15, 60, 150))
    assert x > image.width * 0.6 and y < image.height * 0.35
