"""Hiding what a URL may hold of passwords and tokens, in text that is shown or stored."""

import re

HIDDEN = "(hidden)"

SECRET_OPTION = re.compile(r"(?i)([?&;]\w*(?:password|passwd|pwd|secret|token|private_key|api_key)=)([^&;\s\"]+)")
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)(?=@)")
"""A password may hold a slash."""
_WEB_QUERY = re.compile(r"(https?://[^\s?]*\?)[^\s'\"]+")


def without_credentials(text: str) -> str:
    for pattern, replacement in ((_CREDENTIALS, HIDDEN), (SECRET_OPTION, rf"\1{HIDDEN}"), (_WEB_QUERY, rf"\1{HIDDEN}")):
        text = pattern.sub(replacement, text)
    return text
