"""The checksum line by which the harness knows the bundler's own output, unedited."""

import hashlib

PREFIX = "# potrf bundle, sha256 of what follows: "


def seal(head: str, body: str) -> str:
    return f"{head}{PREFIX}{hashlib.sha256(body.encode()).hexdigest()[:32]}\n{body}"


def is_sealed(text: str) -> bool:
    head, _, rest = text.partition(PREFIX)
    return text == seal(head, rest.partition("\n")[2])
