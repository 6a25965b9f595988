"""What a CSV file needs before a spreadsheet opens it."""

BOM = "\ufeff"
"""Without it, Excel reads UTF-8 as the local code page."""
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_text_cell(text: str) -> str:
    """Marked as text, if it would otherwise be run as a formula."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\n")) else text
