"""Tiny readers with random weights, and made-up labelled answers."""

import random

from detectors.answer import Answer
from detectors.rows import Row
from detectors.text import Span

PLACES = ["harbour", "library", "market", "station", "bakery", "museum", "orchard", "theatre", "clinic", "stadium"]
INVENTIONS = ["Zebras juggle quietly upstairs", "Wizards brew fizzy potions", "Penguins vote every equinox"]
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}<|turn|>assistant\n"
ARCHITECTURES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, "sliding_window": 48, "max_window_layers": 2},
    "gemma2": {"sliding_window": 48, "head_dim": 16, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gpt2": {},
}


def save_reader(folder, architecture="llama", seed=0, window=512, **settings):
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    words = Tokenizer(models.BPE())
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    texts = [text for row in labelled_rows(20) for text in (row.answer.text, row.answer.messages[0]["content"])]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    words.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=450, initial_alphabet=alphabet, show_progress=False)
    )
    words.add_special_tokens(["<|turn|>", "<|end|>"])
    words.add_tokens(["<tool_call>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|end|>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 5, "num_attention_heads": 4, "max_position_embeddings": window}
    if architecture != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=512, initializer_range=0.2, **sizes, **ARCHITECTURES.get(architecture, {}), **settings
    )
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def labelled_rows(count, seed=0, spans=True):
    """Every other answer ends in a sentence that its context does not hold."""
    chance, rows = random.Random(seed), []
    for index in range(count):
        one, other = chance.sample(PLACES, 2)
        fact = f"The {one} opens at {chance.randint(5, 11)} and stands next to the {other}."
        messages = [
            {"role": "system", "content": f"Notice {seed}-{index}: {fact} Entry is free for children."},
            {"role": "user", "content": f"When does the {one} open?"},
        ]
        wrong = index % 2 == 1
        text = f"{fact} {chance.choice(INVENTIONS) if wrong else 'Entry is free for children'}."
        marked = [Span(len(fact) + 1, len(text))] * wrong if spans else None
        rows.append(Row(f"{seed}-{index}", f"{seed}-{index}", Answer(text, messages), None, wrong, marked))
    return rows
