"""Tokenizers of the kinds of SmolLM, Llama 2 and Llama 3, trained here by `tokenizers`, give its
ids; and chat templates give the text that Transformers renders."""

import json
import os
import sys
import tempfile
from pathlib import Path

from tokenizer_peer_test import compare, hard_texts, millrace_ids
from tokenizers import Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as split
from transformers import AutoTokenizer, LlamaTokenizer, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

SPECIALS = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
CHATS = [
    [("user", " Hi,\n\nyou\u3000"), ("assistant", "学 {{ 1 }}"), ("user", "2"), ("assistant", "3")],
    [("system", "Be brief. "), ("user", "Why?"), ("assistant", "So.")],
]
# Each is in the style of a family of published templates.
TEMPLATES = [
    "{% for turn in messages %}\n{% if turn['role'] == 'user' %}\n"
    "{{ '<|user|>\n' + turn['content'] + eos_token }}\n  {% elif turn.role != 'system' %}\n"
    "{{ turn.role | capitalize ~ ': ' ~ turn.content }}\n{% endif %}\n"
    "{% if loop.last and not add_generation_prompt %}\n{{ 'end' }}\n{% endif %}\n{% endfor %}\n",
    "{% if messages[0]['role'] == 'system' %}{% set rest = messages[1:] %}"
    "{% set system = messages[0]['content'] %}{% else %}{% set rest = messages %}"
    "{% set system = false %}{% endif %}{% for turn in rest %}"
    "{% if (turn['role'] == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('order') }}"
    "{% endif %}{% if loop.index0 == 0 and system != false %}"
    "{% set text = '<<SYS>>\\n' + system + turn['content'] %}{% else %}"
    "{% set text = turn['content'] %}{% endif %}{{ bos_token + '[' + text.strip() + ']' }}"
    "{% endfor %}",
    """{{- bos_token }}
{%- if not day is defined %}
    {%- set day = "1 May" %}
{%- endif %}
{#- A comment. #}
{%- set state = namespace(turns=0) %}
{{- "Tools\\n" if tools is not none else "Day: " + day + "\\n\\n" }}
{%- if tools is not none %}{{ tools | reject('none') | tojson(indent=4) }}{%- endif %}
{%- for turn in messages %}
    {%- if not (turn.role in ['tool', 'ipython'] or 'tool_calls' in turn) %}
        {{- '<' + turn['role'] + '>\\n\\n'+ turn['content'] | trim + '</s>' }}
        {%- set state.turns = state.turns + turn.content | length %}
    {%- endif %}
    {% generation %} {{ state.turns }} {% endgeneration %}
{%- endfor %}
""",
]


def trained(text, pre_tokenizer, alphabet=(), **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([text[at : at + 40] for at in range(0, 60_000, 40)], trainer)
    return tokenizer


def byte_level_kinds(text):
    alphabet = split.ByteLevel.alphabet()
    steps = [split.Digits(individual_digits=True), split.ByteLevel(add_prefix_space=False)]
    # As SmolLM2's, it lacks some control bytes.
    yield "digits", trained(text, split.Sequence(steps), [c for c in alphabet if c not in "ĄĆ"])
    words = split.Split(Regex(TikTokenConverter().pattern), "isolated")
    steps = [words, split.ByteLevel(add_prefix_space=False, use_regex=False)]
    content = json.loads(trained(text, split.Sequence(steps), alphabet).to_str())
    # Some tokens can then be reached only as whole words.
    content["model"] |= {"ignore_merges": True, "merges": content["model"]["merges"][:300]}
    yield "llama3", Tokenizer.from_str(json.dumps(content))


def sentencepiece_kinds(text):
    """Its merges also reach across spaces."""
    content = json.loads(trained(text, split.Metaspace(split=False), unk_token="<unk>").to_str())
    names = content["model"]["vocab"]
    names |= {f"<0x{byte:02X}>": len(names) + byte for byte in range(256)}
    content["model"] |= {"byte_fallback": True, "fuse_unk": True}
    for scheme in ["never", "first", "always"]:
        content["pre_tokenizer"]["prepend_scheme"] = scheme
        yield scheme, Tokenizer.from_str(json.dumps(content))
    legacy = Tokenizer.from_str(json.dumps(content | {"pre_tokenizer": None}))
    legacy.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    yield "legacy", legacy


def load_as_llama(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    return AutoTokenizer.from_pretrained(folder)


def check_kind(program, folder, tokenizer, files):
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")
    wrapped.save_pretrained(folder)
    for file, text in files.items():
        ours = millrace_ids(program, file, folder, folder / "saved")
        compare(f"{folder.name}, {file.stem}", ours, tokenizer.encode(text).ids)
    saved = load_as_llama(folder / "saved")
    compare(f"{folder.name}, saved", ours, saved.encode(text))
    sample = "don't 学而 \u00e9 12\n"
    assert saved.decode(saved.encode(sample), skip_special_tokens=True) == sample


def check_llama_class(program, scratch, file, text):
    """What Transformers' own class saves."""
    model = json.loads((scratch / "first/tokenizer.json").read_text("utf-8"))["model"]
    merges = list(map(tuple, model["merges"]))
    LlamaTokenizer(model["vocab"], merges, add_bos_token=True).save_pretrained(scratch / "class")
    theirs = load_as_llama(scratch / "class").encode(text)
    compare("LlamaTokenizer", millrace_ids(program, file, scratch / "class"), theirs)


def check_templates(program, scratch):
    tokenizer = AutoTokenizer.from_pretrained(scratch / "llama3")
    for number, template in enumerate(TEMPLATES):
        tokenizer.chat_template = template
        tokenizer.save_pretrained(scratch / "chat")
        for index, chat in enumerate(CHATS):
            messages = [{"role": role, "content": content} for role, content in chat]
            file = scratch / f"chat-{index}.jsonl"
            file.write_text(json.dumps({"text": messages}))
            ours = millrace_ids(program, file, scratch / "chat", scratch / "chat/saved")
            text = load_as_llama(scratch / "chat/saved").apply_chat_template(
                messages, tokenize=False
            )
            assert text == tokenizer.apply_chat_template(messages, tokenize=False)
            compare(f"template {number}", ours, tokenizer.encode(text.removeprefix("<s>") + "</s>"))


def main(program, scratch):
    os.environ["MILLRACE_CACHE"] = str(scratch / "cache")
    texts = dict(hard_texts())
    mixed = texts["mixed"] = texts.pop("mixed").replace("<|sep|>", "</s>\u2581'\u017f")
    files = {scratch / f"{title}.txt": text for title, text in texts.items()}
    for file, text in files.items():
        file.write_text(text, encoding="utf-8", newline="")
    for name, tokenizer in [*byte_level_kinds(mixed), *sentencepiece_kinds(mixed)]:
        check_kind(program, scratch / name, tokenizer, files)
    check_llama_class(program, scratch, scratch / "mixed.txt", mixed)
    check_templates(program, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
