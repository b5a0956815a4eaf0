"""What the pipeline needs from an API."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Raw

from detectors.annotation import Uncertainty
from detectors.answer import Messages
from detectors.draft import Draft
from gateway.errors import ApiError
from gateway.proxy.apis.trimming import trim
from gateway.proxy.events import Event, Json
from gateway.proxy.paths import Target

LONGEST_MODEL = 1024
_ALL_RANKS = 1 << 30
"""What vLLM takes a K of -1 to mean."""
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")


class Notice(NamedTuple):
    """What a client gets in place of a withheld answer."""

    message: str
    keeps_calls: bool
    """The answer's tool calls go out, and only the rest is withheld."""


class Call(ABC):
    """One request to a scored route."""

    api: ClassVar[str]

    def __init__(self, raw: bytes, target: Target) -> None:
        self.target = target
        self._own = Event(b"", raw)
        try:
            self.body = self._own.edit()
            if self._own.mended:
                raw.decode()
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"The request body must be a JSON object in UTF-8: {error}.") from None
        self._raw: bytes | None = raw
        self.model: str = target.deployment or self.field("model", str) or ""
        if len(self.model) > LONGEST_MODEL:
            raise ApiError(400, "invalid_value", f"`model` is longer than {LONGEST_MODEL} characters.", "model")
        self.stream = bool(self.field("stream", bool))
        asked_k = self._asked_k()
        self.asked_k = _ALL_RANKS if asked_k and asked_k < 0 else asked_k
        """How many alternatives the client wants to see, or None if it wants no logprobs."""

    def field(self, name: str, *kinds: type) -> Any:
        value: Any = self.body.get(name)
        if (
            type(value) in (int, float)
            and value == int(value)
            and (int in kinds or (bool in kinds and value in (0, 1)))
        ):
            return int(value)  # as lenient upstreams read `3.0` and `stream: 0`
        if value is not None and type(value) not in kinds:
            kind = {str: "a string", bool: "true or false", int: "an integer", list: "an array"}[kinds[0]]
            raise ApiError(400, "invalid_type", f"`{name}` must be {kind}.", name)
        return value

    def encode(self, k: int | None) -> bytes:
        """The request with logprobs forced at `k`, or with None the client's own."""
        if k is None and self._raw is not None:
            return self._raw
        body = self.body if k is None else self.body | self._logprobs_fields(k)
        return Event(b"", edited=body, mended=self._own.mended).encode()

    def for_model(self, model: str) -> Self:
        body = Event(b"", edited=self.body | {"model": model}, mended=self._own.mended)
        return type(self)(body.encode(), self.target.for_model(model))

    @property
    def sampling(self) -> Json:
        settings = {name: self.body[name] for name in _SAMPLING if name in self.body}
        return settings | {"logit_bias": True} if self.body.get("logit_bias") else settings

    @property
    def choices(self) -> int:
        n = self.body.get("n")
        return n if type(n) is int and n > 0 else 1

    @property
    def is_one_prose_answer(self) -> bool:
        """Whether the reply will be one text alone, the only kind that can be released by sentence."""
        body = self.body
        others = ("tools", "functions", "audio", "echo")
        return self.choices == 1 and self.asked_k is None and not self.wants_json and not any(map(body.get, others))

    @property
    def wants_json(self) -> bool:
        return False

    @property
    def references(self) -> list[str]:
        """The ids by which the request brings in answers that the upstream has stored."""
        return []

    def forget_withheld(self, withheld: set[str]) -> None:  # noqa: B027
        """Takes withheld answers out of the request, or raises if it cannot do without them."""

    def check_guardable(self) -> None:  # noqa: B027 - most APIs have no such setting
        """Raises if the request would let its answer out by a way that the gateway does not see."""

    def _forget_annotations(self, history: list[Any]) -> None:
        """SDK helpers hand the annotation back in the next turn, and strict upstreams reject unknown keys."""
        for message in history:
            if type(message) is dict and "uncertainty" in message:
                del message["uncertainty"]
                self._raw = None

    @abstractmethod
    def messages(self, index: int = 0) -> Messages:
        """The prompt behind one choice."""

    @abstractmethod
    def reading(self, k: int, sent_k: int | None) -> "Reading":
        """A reader for one reply, which scores `k` ranks, to the request that `encode(sent_k)` gave."""

    @abstractmethod
    def _asked_k(self) -> int | None: ...

    @abstractmethod
    def _logprobs_fields(self, k: int) -> Json: ...


class Reading(ABC):
    """One reply from the upstream, as far as it has been read."""

    no_logprobs: ClassVar[bytes]
    """What stands in a reply when logprobs were not asked for."""

    def __init__(self, call: Call, k: int, sent_k: int | None) -> None:
        self.call, self.k, self.altered = call, min(k, sent_k or k), sent_k is not None
        self.drafts: dict[int, Draft] = {}
        self.last: dict[int, Event] = {}
        """The event that finished each choice, or until then its latest."""
        self.finished = 0
        self.done = False
        """The event that closes the reply has come."""
        self.damaged = False
        self.failure: Any = None
        """The error that the upstream reported inside a 200 reply, in place of an answer's end."""
        self.usage: Json | None = None
        self.item_id: str | None = None
        """The upstream's id for a text that may go out by sentence."""
        self.identity: Json = {}
        """Holds the upstream's `id` and `model`, once known."""

    @property
    def complete(self) -> bool:
        return bool(self.drafts) and not self.failure and (self.done or self.finished >= self._expected)

    @property
    def _expected(self) -> int:
        return max(len(self.drafts), self.call.choices)

    def as_asked(self, logprobs: Raw) -> bytes:
        asked_k = self.call.asked_k
        return self.no_logprobs if asked_k is None else trim(logprobs, asked_k)

    @abstractmethod
    def read(self, event: Event) -> None:
        """Feeds the drafts from an event, and takes out of it what the client did not ask for."""

    @abstractmethod
    def is_prose(self, event: Event) -> bool:
        """Whether the event holds nothing that the model generated but the answer's text."""

    @abstractmethod
    def report(self, index: int, running: Json) -> None:
        """Puts running scores on a choice's latest event."""

    @abstractmethod
    def annotate(self, index: int, note: Uncertainty) -> None: ...

    @abstractmethod
    def withhold(self, events: list[Event], notices: Mapping[int, Notice | None], sent: str = "") -> list[Event]:
        """The events rebuilt from known-safe fields, with these choices replaced by a notice, or with None left out.

        `sent` is the text that has gone out already, a sentence at a time.
        """

    @abstractmethod
    def graft(self, events: list[Event], others: list[Event], usage: Json | None) -> list[Event]:
        """One reply from this one's events and another's, which hold other choices, with their joint usage."""

    @abstractmethod
    def error_event(self, error: ApiError, sent: int) -> Event:
        """Ends a stream of which `sent` events have gone out."""
