"""What the tests do to the dashboard's page in a browser."""

from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect


def view_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def stretch_of(page, name):
    return [float(time) for time in view_of(page)[name].split(",")]


def row_of(page, title):
    return page.get_by_role("group", name=title, exact=True)


def drawn(row, expression):
    """The value of `expression` in the figure that plotly has drawn in a row."""
    row.scroll_into_view_if_needed()
    expect(row.locator("svg").first).to_be_attached()
    return row.locator(".chart").evaluate(f"chart => chart.{expression}")


def point_at(page, row, share):
    """Moves the pointer into a row, to this `share` of the way across the time axis."""
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    across, box = page.locator(".plots > .over").bounding_box(), row.bounding_box()
    page.mouse.move(across["x"] + share * across["width"], box["y"] + box["height"] / 2)


def drag(page, row, start, end):
    point_at(page, row, start)
    page.mouse.down()
    point_at(page, row, end)
    page.mouse.up()
