"""Parse the XML of a label file."""

import re
from pathlib import Path
from typing import Any

from lxml import etree

from yolov3.errors import FileError
from yolov3.utils.files import MAX_TEXT_BYTES, read_bytes

# What comes before a declaration makes XML invalid. So does .NET's habit of declaring UTF-16 in a UTF-8 file.
FAULTY_START = re.compile(rb"(?i)(\xef\xbb\xbf)?(\s*<\?xml[^>]*utf-16[^>]*>|\s+(?=<\?xml|\Z))")
Element = Any


class XmlParser:
    """One for many files, since a new one takes as long as a small file. It is for one thread."""

    def __init__(self, limit: int = MAX_TEXT_BYTES) -> None:
        self._limit = limit
        self._parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)

    def parse(self, path: Path) -> Element:
        """An empty file is an empty <annotation>."""
        content = read_bytes(path, self._limit)
        if faulty_start := FAULTY_START.match(content):
            content = content[faulty_start.end() :]
        try:
            tree = etree.fromstring(content or b"<annotation/>", self._parser)
        except etree.XMLSyntaxError as error:
            if error.code == etree.ErrorTypes.ERR_INVALID_ENCODING:
                cause = "not UTF-8 text, or not what it declares; save the file as UTF-8"
                raise FileError(path, cause, error.lineno) from None
            cause = re.sub(r",? line \d+.*", "", error.msg, flags=re.DOTALL).strip()
            raise FileError(path, f"not valid XML ({cause}); mend it or label it again", error.lineno) from None
        doctype = tree.getroottree().docinfo.internalDTD
        if doctype is not None and doctype.entities():  # a few lines of them can expand to gigabytes
            raise FileError(path, "it declares XML entities, which labels have no use for; remove the DOCTYPE")
        return tree
