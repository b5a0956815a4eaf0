"""The one-pass reading of a plain reply gives what the ordinary reading gives."""

import json

import pytest

from detectors.annotation import annotate
from gateway.proxy.apis import SCORED_ROUTES
from gateway.proxy.events import Event
from gateway.proxy.paths import parse_target
from gateway.proxy.plain_reply import read_plain
from tests.support.replies import INCLUDE, PATHS, Say, plain, request_for, sure, unsure

TRICKY = Say(sure('It is "top_logprobs": [') + unsure(" Zorbl 😀"))


def one_more(reply):
    """A choice that nobody asked for, or a second message."""
    listed = reply.get("choices") or reply["output"]
    return reply | {"choices" if "choices" in reply else "output": [*listed, listed[-1] | {"index": 1}]}


CHANGES = {
    "none": json.dumps,
    "indented": lambda reply: json.dumps(reply, indent=2),
    "one more answer": lambda reply: json.dumps(one_more(reply)),
    "the key before": lambda reply: json.dumps({"debug": {"top_logprobs": [1]}} | reply),
    "the key after": lambda reply: json.dumps(reply | {"debug": {"top_logprobs": [1]}}),
    "half a pair in a token": lambda reply: json.dumps(reply).replace('"token": " is"', r'"token": " is\ud83d"'),
    "a word for a number": lambda reply: json.dumps(reply).replace('" is", "logprob": ', '" is", "logprob": "", "x": '),
    "broken in the middle": lambda reply: json.dumps(reply).replace('"token": " is"', '"token" " is"'),
}


def outcome(reading, event):
    notes = {index: annotate(draft.answer(), detail=True) for index, draft in reading.drafts.items()}
    return event.encode(), notes, reading.damaged, reading.complete, reading.usage


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("say", [TRICKY, Say(sure("One"))], ids=["several tokens", "one token"])
@pytest.mark.parametrize("api", PATHS)
def test_both_ways_agree(api, say, change):
    call = SCORED_ROUTES[PATHS[api]](json.dumps(request_for(api)).encode(), parse_target(PATHS[api]))
    forced = {"logprobs": 5 if api == "completions" else True, "top_logprobs": 5, "include": [INCLUDE]}
    body = CHANGES[change](plain(api, request_for(api, **forced), [say])).encode()
    ordinary, event = call.reading(5, 5), Event(b"", body)
    ordinary.read(event)
    assert outcome(*read_plain(body, lambda: call.reading(5, 5))) == outcome(ordinary, event)
