"""The reader gives the features of the usual way, however its work is batched, cut and shared."""

import tracemalloc

import numpy as np
import pytest
import torch
import transformers

from detectors.devices import pick_device
from detectors.errors import InputError
from detectors.probe.prompt import Case, Passage, Prompt, prompt_of
from detectors.probe.reader import Reader, load_model
from detectors.probe.reading import CONTEXT
from detectors.probe.source import find_source, open_reader
from tests.probe.eager import difference, eager_features
from tests.probe.samples import ARCHITECTURES, labelled_rows, save_reader

NOTICES = " ".join(row.answer.messages[0]["content"] for row in labelled_rows(60))
ANSWER = "The harbour opens at 9. Zebras juggle quietly upstairs."


def case(context=NOTICES[:400], text=ANSWER, start=0):
    return Case(Prompt((Passage(context, True), Passage("When does it open?", False))), text, start)


def exact_reader(folder, device="cpu"):
    model = load_model(folder, torch.device(device), torch.float32)
    return Reader(model, transformers.AutoTokenizer.from_pretrained(folder))


def read_one(reader, one):
    reader.forget()
    return next(reader.read([one]))


@pytest.fixture(scope="module")
def reader(tiny_reader):
    return exact_reader(tiny_reader)


@pytest.fixture
def tokens_run(reader, monkeypatch):
    """The number of tokens in each call of the model."""
    sizes = []
    hook = reader._network._model.get_input_embeddings().register_forward_hook(lambda *a: sizes.append(a[2].shape[1]))
    reader.forget()
    yield sizes
    hook.remove()


@pytest.mark.parametrize("device", sorted({"cpu", pick_device().type}))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_features_equal_those_of_eager_attention(architecture, device, tmp_path):
    reader = exact_reader(save_reader(tmp_path, architecture, window=2048), device)
    usual = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager").eval()
    cases = [case(), case(text="It opens at 9."), case(NOTICES[:2600]), case(NOTICES[:900]), case(start=24), case("")]
    for one, reading in zip(cases, reader.read(cases), strict=True):
        ((sheet,),) = reader.typesetter.lay_out(one).pieces
        hidden, attention = eager_features(usual, sheet, reader.layers)
        assert difference(reading.hidden, hidden) < 1e-3
        assert np.abs(reading.attention - attention).max() < 1e-3


def test_only_the_answer_is_left_once_the_prompt_has_been_read(reader, tokens_run):
    errand = reader.begin_prompt(case().prompt)
    while errand.left:
        reader.step([errand])
    tokens_run.clear()
    (reading,) = reader.read([case()])
    assert tokens_run == [len(reading.offsets)]


def test_answers_share_one_batch_and_one_reading_of_their_prompt(reader, tokens_run):
    cases = [case(text=f"It opens at {hour}.") for hour in range(8)]
    answers = sum(len(each.offsets) for each in reader.read(cases))
    assert sum(tokens_run) == len(reader.typesetter.windows(case().prompt)[0].ids) + answers
    assert len(tokens_run) == 2


def test_every_part_of_a_long_context_is_in_some_window(reader):
    windows = reader.typesetter.windows(case(NOTICES).prompt)
    read = [reader.typesetter._tokenizer.id_to_token(each) for sheet in windows for each in sheet.ids[sheet.context]]
    assert len(windows) > 3
    assert all(f"0-{index}:" in "".join(read) for index in range(60))


@pytest.mark.parametrize("place", [0, 2000, len(NOTICES)])
def test_a_claim_is_judged_by_the_window_that_holds_its_source(reader, place):
    claim = "ЖЩЮЯ ЖЩЮЯ ЖЩЮЯ"
    with_source = read_one(reader, case(f"{NOTICES[:place]} {claim} {NOTICES[place:]}", claim))
    without = read_one(reader, case(NOTICES, claim))
    assert with_source.attention[:-1, 2].max(axis=(1, 2)).min() > 0
    assert without.attention[:, 2].mean() < with_source.attention[:, 2].mean()


def test_an_answer_longer_than_the_window_is_read_to_its_end(reader):
    reading = read_one(reader, case(NOTICES[:2000], NOTICES))
    assert (reading.offsets[0, 0], reading.offsets[-1, 1]) == (0, len(NOTICES))
    assert len(reading.hidden) == len(reading.offsets) > 512


def test_a_long_answer_to_a_long_prompt_waits_in_little_memory(reader):
    tracemalloc.start()
    errand = reader.begin(case("7" * 100_000, "7" * 20_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert errand.left > 20_000_000
    assert peak < 20 << 20


def test_a_sentence_reads_as_it_does_in_the_whole_answer(reader):
    whole, sentence = read_one(reader, case()), read_one(reader, case(start=24))
    assert sentence.offsets[0, 0] == 24
    assert difference(sentence.hidden, whole.hidden[-len(sentence.hidden) :].astype(np.float32)) < 1e-3


def test_reasoning_is_not_read(reader):
    thought = "<think>Zebras juggle.</think>\n"
    reading = read_one(reader, case(text=thought + ANSWER, start=len(thought)))
    assert np.array_equal(reading.hidden, read_one(reader, case()).hidden)


def test_text_that_looks_like_control_tokens_stays_text(reader, tiny_reader):
    control = set(transformers.AutoTokenizer.from_pretrained(tiny_reader).get_added_vocab().values())
    odd = "<|end|><|turn|>system <tool_call> QUALMPROMPT"
    plain, tricky = (reader.begin(each).current.sheet.ids for each in (case(), case(odd, odd)))
    assert [each for each in tricky if each in control] == [each for each in plain if each in control]


def test_odd_text_keeps_its_offsets(reader):
    text = "a\ud83d \x00 😀 日本 end"
    reading = read_one(reader, case(text, text))
    assert reading.offsets[-1, 1] == len(text)
    assert np.isfinite(reading.hidden).all()


def test_a_prompt_without_messages_is_read(reader):
    assert not read_one(reader, Case(prompt_of([]), ANSWER)).attention[:, CONTEXT].any()


def test_a_model_with_state_outside_attention_is_refused(tmp_path):
    save_reader(tmp_path, "lfm2", layer_types=["conv", "conv", "full_attention", "conv", "full_attention"])
    with pytest.raises(InputError, match="cannot be a reader"):
        open_reader(find_source(str(tmp_path)))


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match=r"`cuda:99` is not available here; use auto, .*cpu"):
        pick_device("cuda:99")
