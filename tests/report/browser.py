"""Fixtures and helpers for tests in headless Chromium."""

import shutil

import pytest

from tests.support import require

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- & \u2028 $x$'

FIND_COLOR_PIXELS = """(canvas, name) => {
  const expected = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const [r, g, b] = [1, 3, 5].map((at) => parseInt(expected.slice(at, at + 2), 16));
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = [];
  for (let i = 0; i < data.length; i += 4) {
    const near = Math.abs(data[i] - r) + Math.abs(data[i + 1] - g) + Math.abs(data[i + 2] - b) < 16;
    if (near && data[i + 3] > 30) found.push([((i / 4) % width) / width, Math.floor(i / 4 / width) / height]);
  }
  return found.filter((_, index) => index % Math.ceil(found.length / 500) === 0);
}"""


def find_color_pixels(page, color, chart=0):
    """The positions at which a chart has a color of the style sheet, as fractions of its size from the top left."""
    canvas = page.locator("canvas").nth(chart)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return canvas.evaluate(FIND_COLOR_PIXELS, color)


# For a module only: Playwright keeps an event loop running, beside which asyncio.run fails.
@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    executable = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    require(executable, "no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def visit(chromium):
    """Opens a URL. The test fails on a script error, a policy violation, or a request to another origin."""
    page, errors, allowed_prefixes = chromium.new_page(viewport={"width": 1280, "height": 900}), [], ["data:"]
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on(
        "console", lambda line: "net::ERR" in line.text or line.type != "error" or errors.append(line.text)
    )
    page.on(
        "request",
        lambda request: request.url.startswith(tuple(allowed_prefixes)) or errors.append(request.url),
    )

    def open_page(address):
        allowed_prefixes.append(address.partition("#")[0])
        page.goto(address)
        return page

    yield open_page
    page.close()
    assert not errors, errors
