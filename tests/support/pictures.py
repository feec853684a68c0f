"""A picture of what `moorage top` draws, as a light or a dark terminal would show it."""

from html import escape

from rich.cells import cell_len

# The ink, the ground, and the first nine ANSI colours.
DARK = (
    "#dde2e7",
    "#14171b",
    ["#14171b", "#ff9098", "#7ad694", "#f0b46e", "#63a8ec", "#cda2f5", "#63cfdc", "#dde2e7", "#4a545f"],
)
LIGHT = (
    "#1d2329",
    "#fdfdfc",
    ["#1d2329", "#b0232e", "#176b32", "#985000", "#1560b8", "#7b34b8", "#0b6580", "#dfe3e6", "#9aa4af"],
)


def as_html(app, palette=DARK):
    ink, ground, colours = palette

    def colour(given, usual):
        if given is None or given.is_default:
            return usual
        return (
            given.triplet.hex
            if given.number is None
            else colours[given.number if given.number < 9 else given.number % 8]
        )

    def cells(segment):
        style = segment.style
        front, back = colour(style.color, ink), colour(style.bgcolor, ground)
        front, back = (back, front) if style.reverse else (front, back)
        rules = f"color:{front}{'a8' if style.dim else ''};background:{back};" + (
            "font-weight:bold;" if style.bold else ""
        )
        rules += ("font-style:italic;" if style.italic else "") + (
            "text-decoration:underline;" if style.underline else ""
        )
        return "".join(f'<i style="{rules}width:{cell_len(each) * 9}px">{escape(each)}</i>' for each in segment.text)

    with app._context():
        update = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens, simplify=True)
    lines = [[segment for strip in line for segment in strip] for line in update.strips]
    rows = "".join(f"<div>{''.join(cells(each) for each in line if each.style is not None)}</div>" for line in lines)
    look = f"body{{margin:0;padding:12px;width:max-content;background:{ground}}}div{{display:flex;height:18px}}"
    look += "i{font:15px/18px 'DejaVu Sans Mono',monospace;white-space:pre}"
    return f"<!doctype html><meta charset=utf-8><style>{look}</style>{rows}"


def save(browser, html, path):
    page = browser.new_page()
    page.set_content(html)
    page.locator("body").screenshot(path=path)
    page.close()
