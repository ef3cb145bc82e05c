"""English prose for the checks on real models, with no data set to download."""

from pydoc_data.topics import topics


def prose() -> str:
    """The running text of the Python language reference, which comes with Python."""
    chapters = ("objects", "naming", "exceptions", "types", "execmodel", "customization")
    paragraphs = (part for chapter in chapters for part in topics[chapter].split("\n\n"))
    sentences = (" ".join(part.split()) for part in paragraphs if part.endswith("."))
    return "\n\n".join(dict.fromkeys(sentences))
