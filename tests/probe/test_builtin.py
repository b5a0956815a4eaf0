"""`builtin:rag`, with its real reader."""

import json

import pytest

from detectors.answer import Answer
from detectors.folder import load_detector
from tests.support.replies import Say, frames, plain, streamed, sure

PASSAGE = (
    "The Harwick ferry leaves from Pier 4 every morning at nine. The crossing to Elm Island takes 50 minutes. "
    "Tickets cost 12 euros and are sold on board. Bicycles travel free, but cars are not carried."
)
QUESTION = {"role": "user", "content": "How do I get to Elm Island?"}
MESSAGES = [{"role": "system", "content": f"Answer from this leaflet.\n\n{PASSAGE}"}, QUESTION]
SUPPORTED = "Take the Harwick ferry from Pier 4 at nine. The crossing takes 50 minutes, and tickets cost 12 euros."
INVENTED = f"{SUPPORTED} A helicopter service also runs from Gatwick Airport on Sundays, with free champagne."


@pytest.fixture(scope="module")
def detector():
    detector = load_detector("builtin:rag")
    reader = detector.open_reader("auto")  # held, so that it is loaded once
    yield detector
    reader.forget()


def from_tool(content):
    return [QUESTION, {"role": "tool", "content": json.dumps(content)}]


@pytest.mark.parametrize("messages", [MESSAGES, from_tool([{"id": 7, "text": PASSAGE}])], ids=["system", "tool"])
def test_it_marks_the_invented_sentence(detector, messages):
    good, bad = (detector.find(Answer(text, messages)) for text in (SUPPORTED, INVENTED))
    assert 0.05 < good.risk < 0.3
    assert 0.6 < bad.risk < 0.9
    assert not good.spans
    marked = " ".join(INVENTED[span.start : span.end] for span in bad.spans)
    assert "Gatwick" in marked
    assert "ferry" not in marked


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, but the provided context does not contain information about that.",
        "Sadly the leaflet is silent on this point.",
        "Certainly! The crossing takes 50 minutes. Do get in touch if anything is unclear.",
    ],
)
def test_courtesies_and_not_knowing_are_no_inventions(detector, text):
    assert detector.find(Answer(text, MESSAGES)).risk < 0.5


@pytest.mark.parametrize(
    ("text", "messages", "reason"),
    [
        (SUPPORTED, [{"role": "system", "content": "You are a helpful assistant."}, QUESTION], "no_context"),
        ("\x04", MESSAGES, "no_text"),
        ("Паром уходит в девять утра.", MESSAGES, "not_english_prose"),
        (SUPPORTED, from_tool([{"pier": n, "hour": n + 5, "cars": False} for n in range(9)]), "structured_context"),
    ],
)
def test_it_gives_no_risk_beyond_what_was_measured(detector, text, messages, reason):
    finding = detector.find(Answer(text, messages))
    assert (finding.risk, finding.reason) == (None, reason)


def test_a_tool_call_is_no_prose(detector):
    assert detector.find(Answer('{"query": "ferry times"}', MESSAGES, is_call=True)).reason == "not_english_prose"


@pytest.mark.parametrize(("opening", "marked"), [("Here's how: take", False), ("Ryanair runs", True)])
def test_the_first_word_is_marked_only_if_it_claims_something(detector, opening, marked):
    text = f"{opening} the Harwick ferry from Pier 4 at nine. Champagne is served by waiters from Gatwick."
    assert (detector.find(Answer(text, MESSAGES)).spans[0].start == 0) == marked


@pytest.mark.parametrize("stream", [False, True])
async def test_a_gateway_blocks_for_an_upstream_without_logprobs(detector, start, upstream, stream):
    rules = [{"score": "risk", "above": 0.5, "action": "block"}]
    gateway = await start(detectors=[{"path": "builtin:rag"}], probe={"timeout": 60}, policy={"rules": rules})
    messages = [*MESSAGES, {"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "And this?"}]}]
    for text, action in ((SUPPORTED, "allow"), (INVENTED, "block")):
        reply = ("chat", {"model": "small"}, [Say(sure(text))])
        if stream:
            upstream.stream(*frames("chat", streamed(*reply)))
        else:
            upstream.reply(plain(*reply))
        got = await gateway.ask(stream=stream, messages=messages)
        assert [got.note[key] for key in ("status", "scores", "action", "skipped")] == ["scored", {}, action, ["image"]]
        assert (text in got.text()) == (action == "allow")
