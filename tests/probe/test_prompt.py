import pytest

from detectors.probe.lexical import has_context, is_english_prose
from detectors.probe.prompt import Passage, prompt_of
from detectors.rows import question_messages

CHAT = [
    {"role": "system", "content": "Rules."},
    {"role": "user", "content": "First?"},
    {"role": "assistant", "content": "An earlier claim."},
    {"role": "user", "content": [{"type": "text", "text": "Second?"}, {"type": "image_url", "image_url": {}}]},
    {"role": "tool", "content": [{"type": "input_audio"}, {"type": "text", "text": "A result."}]},
]


def test_earlier_answers_are_no_context_and_media_is_reported():
    prompt = prompt_of(CHAT)
    assert prompt.context == "Rules.\n\nFirst?\n\nSecond?\n\nA result."
    assert prompt.skipped == ("audio", "image")


def test_the_last_question_is_read_even_where_it_is_no_context():
    assert prompt_of(CHAT, roles=["tool"]).passages == (Passage("Second?", False), Passage("A result.", True))


def test_a_named_context_is_added_only_if_the_messages_lack_it():
    messages = question_messages("Why?", "A passage.")
    assert prompt_of(messages, "A passage.\n").passages == prompt_of(messages).passages
    assert prompt_of(CHAT[1:2], "A passage.").context == "A passage.\n\nFirst?"


def test_malformed_messages_are_passed_over():
    messages = [None, 3, {"role": ["user"], "content": "x"}, {"role": "user", "content": [7, {"type": {}}]}, {}]
    assert prompt_of(messages)[:2] == ((), ("other",))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([("system", "You are a helpful assistant."), ("user", "Who was the first to sail round the world?")], False),
        ([("user", "Context: The ferry leaves at nine and the crossing takes an hour. When does it land?")], True),
        ([("user", "Weather?"), ("tool", '{"celsius": 21}')], True),
    ],
)
def test_a_bare_question_is_no_context(messages, expected):
    assert has_context(prompt_of([{"role": role, "content": text} for role, text in messages])) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1932", True),
        ("The bridge was opened in 1932, and it carries eight lanes of traffic and two railway lines. " * 2, True),
        ("Die Brücke wurde 1932 eröffnet und trägt acht Fahrspuren sowie zwei Gleise. " * 2, False),
        ("El ferry llega a las diez de la mañana.", False),
        ("De veerboot vertrekt om negen uur en de overtocht is een uur, dus hij is om tien uur in de haven.", False),
        ("O barco sai às nove e a travessia demora uma hora, por isso a chegada ao porto da ilha é às dez.", False),
        ("Río de la Plata", True),
        ("It was painted by Leonardo da Vinci and is shown at the Palais de la Cité.", True),
        ("```python\n" + "for boat in boats:\n    if boat.late is not None:\n        print(boat)\n" * 3 + "```", False),
        (
            "Set it in the file, and then restart the server so that it is read:\n```\npool: 20\nidle: 5\nuser: a\n```",
            True,
        ),
        ("橋は1932年に開通しました。", False),
    ],
)
def test_english_prose_is_told_from_other_text(text, expected):
    assert is_english_prose(text) == expected
