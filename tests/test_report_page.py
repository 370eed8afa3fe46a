"""The HTML reports, in a real browser."""

import shutil

import pytest
from PIL import Image

from yolov3.media.charts import Chart
from yolov3.media.report import Report

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PHONE = 375


def write_page(folder):
    report = Report("x" * 80)
    rows = [["traffic light", "1,200"], ["cat", "-"], ["<i>dog", "-3.5"], ["y" * 90, "+90.0"]]
    report.table(["class", "change", *"abcdefghijkl"], [row + [1000] * 12 for row in rows], footer=["all"] + [0] * 13)
    report.images([(Image.new("RGB", (960, 640)), "z" * 90)])
    report.panels([Chart("a panel", "x", "y", [])] * 2, folder / "plot.png")
    report.save(folder / "report.html")
    return folder / "report.html"


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_report_fits_a_phone_and_sorts_and_enlarges(tmp_path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": PHONE, "height": 700}, is_mobile=True)
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(write_page(tmp_path).as_uri())
        assert page.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [PHONE, PHONE]
        names = page.locator("tr td:first-child")
        assert names.first.bounding_box()["height"] < 40  # on one line
        upper, lower = (panel.bounding_box() for panel in page.locator(".panels img").all())
        assert upper["x"] == lower["x"] and upper["width"] > 300

        def order_after_clicking(heading):
            page.get_by_role("button", name=heading).click()
            return [name[:3] for name in names.all_inner_texts()]

        assert order_after_clicking("change") == ["<i>", "yyy", "tra", "cat", "all"]
        assert order_after_clicking("change") == ["tra", "yyy", "<i>", "cat", "all"]
        assert order_after_clicking("class") == ["<i>", "cat", "tra", "yyy", "all"]

        for width in (PHONE, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            image = page.locator(".images img")
            image.click()
            assert page.locator("#enlarged img").bounding_box()["width"] >= 1.9 * image.bounding_box()["width"]
            page.keyboard.press("Escape")
            assert not page.locator("#enlarged").count()
        assert not problems
