"""Named bearer tokens: reading their list, and recognising one. No message here repeats a value."""

import hashlib
import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

INGEST, READ, LIST, AUDIT, GOVERN = SCOPES = ("ingest", "read", "list", "audit", "govern")


@dataclass(frozen=True, slots=True)
class Token:
    """A named bearer token, kept as its digest."""

    name: str
    scopes: frozenset[str]
    digest: bytes = field(repr=False)
    """Digests are all one length, so a comparison does not betray a token's."""


def parse_tokens(text: str, unnamed: str = "token") -> tuple[Token, ...]:
    """Raises ValueError with the words that follow the setting's name."""
    entries = [entry.strip() for entry in re.split(r"[,\r\n]", text) if entry.strip()]
    if not entries:
        raise ValueError("holds no token")
    tokens: list[Token] = []
    for number, entry in enumerate(entries, 1):
        try:
            token = _parse_entry(entry, f"{unnamed}-{number}")
            if any(token.digest == earlier.digest for earlier in tokens):
                raise ValueError("repeats an earlier token")
        except ValueError as error:
            raise ValueError(f"must list TOKEN:scope+scope[:name], but entry {number} {error}") from None
        tokens.append(token)
    return tuple(tokens)


def recognise(tokens: Sequence[Token], offered: bytes) -> Token | None:
    """Every token is compared, whichever matches."""
    digest = hashlib.sha256(offered).digest()
    found = [token for token in tokens if hmac.compare_digest(token.digest, digest)]
    return found[0] if found else None


def _parse_entry(entry: str, default_name: str) -> Token:
    secret, *rest = entry.split(":")
    if len(rest) not in (1, 2):
        raise ValueError("has too many colons" if rest else "has no scope")
    if not re.fullmatch(r"[!-~]+", secret):
        raise ValueError("has a token that is empty, or not printable ASCII without spaces")
    scopes = frozenset(rest[0].split("+"))
    if not scopes <= set(SCOPES):
        raise ValueError(f"has a scope that is none of {', '.join(SCOPES)}")
    name = rest[1] if len(rest) == 2 else default_name
    if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f]{1,64}", name):
        raise ValueError("has a name that is not 1 to 64 printable characters")
    if len(rest) == 2 and name == secret:
        raise ValueError("has its token as its name, which is logged")
    scopes |= {AUDIT} if GOVERN in scopes else set()
    return Token(name, scopes, hashlib.sha256(secret.encode()).digest())
