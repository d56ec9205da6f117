"""HTML and SVG elements. Any text that is not already `Markup` is escaped."""

import html


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """A trailing `_` is dropped from an attribute's name. Whatever is None is left out."""
    inside = "".join(c if isinstance(c, Markup) else html.escape(str(c)) for c in children if c is not None)
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>{inside}</{name}>")
