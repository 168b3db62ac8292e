"""Options of the review app. This module has no heavy imports, because `--help` loads it."""

from dataclasses import dataclass, field
from enum import StrEnum

from groundsight.errors import InputError
from groundsight.options import check_choice, check_range

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
DEFAULT_PORT = 8765
_MIN_TOKEN_LENGTH = 16


class SamplingStrategy(StrEnum):
    """How objects are sampled for review."""

    BALANCED = "balanced"
    INFORMATIVE = "informative"


@dataclass(frozen=True)
class ReviewOptions:
    """Options for sampling objects and closing review items.

    Attributes:
        votes: Number of votes that closes an item, from 1 to 100.
        sample: "balanced" samples the classes equally, at random. "informative" prefers objects
            that the model is uncertain about or whose OSM label it contradicts.
        items: Maximum number of objects to sample, from 1 to 100,000.

    Raises:
        InputError: If a value is out of range or `sample` is unknown.
    """

    votes: int = 3
    sample: str = SamplingStrategy.BALANCED
    items: int = 1500

    def __post_init__(self) -> None:
        check_choice(self.sample, SamplingStrategy, "sample")
        check_range("votes", self.votes, 1, 100)
        check_range("items", self.items, 1, 100_000)


@dataclass(frozen=True)
class ServerOptions:
    """Network options of the review server.

    Attributes:
        port: TCP port; 0 selects a free one. None selects 8765, or a free port if that is in use.
        share: Whether to allow access from other machines. Requests then need the token.
        host: Address to bind to. None selects 127.0.0.1, or all IPv4 interfaces with `share`.
        token: Access token for `share`: at least 16 ASCII letters, digits, hyphens or
            underscores. None generates a random one.

    Raises:
        InputError: If `port` is out of range, `host` is not a loopback address and `share` is
            False, or `token` is too weak.
    """

    port: int | None = None
    share: bool = False
    host: str | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_range("port", self.port or 0, 0, 65535)
        if not self.share and self.bind_address not in LOOPBACK_HOSTS:
            raise InputError(
                f"`host` (`--host`) is {self.host!r}, which is not a loopback address: "
                "add --share to allow access from other machines."
            )
        if self.share and self.token is not None and not _is_strong_token(self.token):
            raise InputError(
                f"`token` (GROUNDSIGHT_REVIEW_TOKEN) is too weak: use at least {_MIN_TOKEN_LENGTH} "
                "ASCII letters, digits, hyphens or underscores, or omit it to generate one."
            )

    @property
    def bind_address(self) -> str:
        """The address that the server binds to."""
        return self.host or ("0.0.0.0" if self.share else LOOPBACK_HOSTS[0])


def _is_strong_token(token: str) -> bool:
    is_url_safe = token.isascii() and token.replace("-", "").replace("_", "").isalnum()
    return is_url_safe and len(token) >= _MIN_TOKEN_LENGTH
