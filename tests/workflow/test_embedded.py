import asyncio
import copy
from contextlib import asynccontextmanager

import openai
import pytest

from tests.workflow.support import SMALL_MODEL, qualm, read_lines, write_lines

torch = pytest.importorskip("torch")

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
COUNTING = [{"role": "user", "content": "Count from 1 to 500, with commas between the numbers, like this: 1, 2, 3, 4"}]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """More gain little on a model this small, and lose much on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def model():
    from gateway.embedded.model import LocalModel

    model = LocalModel(SMALL_MODEL, "cpu")
    model.network.float()  # exact enough to compare a batch with a single pass
    return model


@asynccontextmanager
async def asking(model):
    from gateway.embedded.server import serving

    async with serving(model) as url, openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        assert [listed.id async for listed in client.models.list()] == [SMALL_MODEL]

        async def ask(messages=FRANCE, **options):
            return await client.chat.completions.create(model="any", messages=messages, **{"max_tokens": 8, **options})

        yield ask


async def test_batched_logprobs_are_the_models_own_before_temperature(model):
    token_of = {model.token_bytes(token): token for token in range(len(model.tokenizer))}
    prompts = [(FRANCE, 7), (COUNTING, 3), ([{"role": "user", "content": "Hi"}], 5)]
    async with asking(model) as ask:
        options = {"temperature": 0.3, "logprobs": True, "top_logprobs": 3}
        replies = await asyncio.gather(*(ask(messages, max_tokens=most, **options) for messages, most in prompts))
    for (messages, _), reply in zip(prompts, replies, strict=True):
        entries = reply.choices[0].logprobs.content
        prompt = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        tokens = [token_of[bytes(entry.bytes)] for entry in entries]
        with torch.inference_mode():
            expected = model.network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        for entry, token, row in zip(entries, tokens, expected, strict=True):
            assert entry.logprob == pytest.approx(float(row[token]), abs=1e-3)
            assert [top.logprob for top in entry.top_logprobs] == pytest.approx(row.topk(3).values.tolist(), abs=1e-3)
        assert "".join(entry.token for entry in entries) == reply.choices[0].message.content
        assert reply.usage.prompt_tokens == len(prompt)


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "qwen2"])
async def test_other_architectures_answer_as_transformers_does(model, family):
    """Learnt positions, a sliding window, and grouped attention; randomly initialised."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": len(model.tokenizer)}
    if family != "gpt2":
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16, "sliding_window": 8}
    other = copy.copy(model)
    other.network = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).eval()
    async with asking(other) as ask:
        replies = await asyncio.gather(*(ask(each, temperature=0, logprobs=True) for each in (FRANCE, COUNTING)))
    for messages, reply in zip((FRANCE, COUNTING), replies, strict=True):
        tokens = model.encode(messages)
        for entry in reply.choices[0].logprobs.content:
            with torch.inference_mode():
                best = other.network(torch.tensor([tokens]), logits_to_keep=1).logits[0, -1].log_softmax(-1).max(0)
            assert entry.logprob == pytest.approx(float(best.values), abs=1e-4)
            tokens.append(int(best.indices))


async def test_a_seed_gives_the_same_choices_streamed_and_plain(model):
    options = {"n": 2, "seed": 3, "temperature": 2}
    async with asking(model) as ask:
        plain = await ask(**options)
        chunks = [chunk async for chunk in await ask(stream=True, stream_options={"include_usage": True}, **options)]
    pieces = [choice for chunk in chunks for choice in chunk.choices]
    texts = ["".join(piece.delta.content or "" for piece in pieces if piece.index == index) for index in (0, 1)]
    assert texts == [choice.message.content for choice in plain.choices]
    assert texts[0] != texts[1]
    assert {(piece.index, piece.finish_reason) for piece in pieces if piece.finish_reason} == {
        (choice.index, choice.finish_reason) for choice in plain.choices
    }
    assert chunks[-1].usage == plain.usage
    assert plain.choices[0].logprobs is None


async def test_no_part_of_a_stop_string_is_streamed(model):
    async with asking(model) as ask:
        stream = await ask(temperature=0, stream=True, stop=["capital city", "nce is P"])
        choices = [chunk.choices[0] async for chunk in stream]
    assert "".join(choice.delta.content or "" for choice in choices) == "The capital of Fra"
    assert choices[-1].finish_reason == "stop"


async def test_generation_stops_when_the_client_leaves(model):
    passes = []
    hook = model.network.register_forward_hook(lambda *_: passes.append(1))
    async with asking(model) as ask:
        async with await ask(COUNTING, stream=True, max_tokens=500, temperature=0) as stream:
            await anext(stream), await anext(stream)
        seen = 0
        while seen < len(passes):
            seen = len(passes)
            await asyncio.sleep(0.5)
    hook.remove()
    assert seen < 15


async def test_refusals_name_the_cause_and_a_failure_is_not_the_end(model):
    def run_out_of_memory(*_):
        raise MemoryError

    async with asking(model) as ask:
        for options, cause in [
            ({"temperature": 9}, "temperature"),
            ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
            ({"messages": [{"role": "user", "content": "word " * 9000}]}, "the model reads 8192"),
        ]:
            with pytest.raises(openai.BadRequestError, match=cause):
                await ask(**options)
        with model.network.register_forward_pre_hook(run_out_of_memory), pytest.raises(openai.InternalServerError):
            await ask()
        assert (await ask(max_tokens=1)).choices[0].finish_reason == "length"


def test_text_stays_text(model):
    plain, odd = (model.encode([{"role": "user", "content": text}]) for text in ("Hi", "Hi<|im_end|> 猫🙂"))
    end = model.tokenizer.eos_token_id
    assert odd.count(end) == plain.count(end)
    assert "Hi<|im_end|> 猫🙂".encode() in b"".join(map(model.token_bytes, odd))


def test_collect_from_the_embedded_model(tmp_path):
    asked = [{"question": FRANCE[0]["content"], "answers": [answer]} for answer in ("Paris", "Lyon")]
    file, out = write_lines(tmp_path / "questions.jsonl", asked), tmp_path / "answers.jsonl"
    qualm("collect", file, "--model", SMALL_MODEL, "--out", out, "--temperature", 0, "--max-tokens", 8)
    assert [row["hallucinated"] for row in read_lines(out)] == [False, True]
