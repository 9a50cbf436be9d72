"""Text from data, made safe to show."""


def printable(text: str) -> str:
    """One line, with no control character for a terminal or a font to act on."""
    return "".join(char if char.isprintable() else " " for char in text)
