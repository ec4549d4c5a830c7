"""From messages to tokens. In these checkpoints a byte is its own token, so the tokens spell the template's text."""

import json
from datetime import datetime

import pytest

from checkpoints import END, write_checkpoint
from networks import refused
from numba_nn.transformer.tokenizer_files import read_tokenizer

TALK = [{"role": "user", "content": "u"}, {"role": "assistant", "content": " b "}]
FIRST = "{{ messages[0].content }}"


@pytest.fixture
def tokenizer_with(tmp_path):
    def read(template, **settings):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, **settings}))
        return read_tokenizer(tmp_path, 270)

    write_checkpoint(tmp_path)
    return read


def text(tokenizer, messages=TALK, **keywords):
    return tokenizer.decode(tokenizer.encode_chat(messages, **keywords))


@pytest.mark.parametrize(
    ("template", "keywords", "want"),
    [
        ("{% for m in messages %}\n  {% if m %}\n{{ m.role }}\n  {% endif %}\n{% endfor %}\n", {}, "user\nassistant\n"),
        ("{% for m in messages %}{{ m.role }}{% break %}{% endfor %}", {}, "user"),
        ("{% generation %}{{ messages[1].content | trim }}{% endgeneration %}.", {}, "b."),
        (FIRST + "{% if add_generation_prompt %}>{% endif %}", {}, "u>"),
        (FIRST + "{% if add_generation_prompt %}>{% endif %}", {"add_generation_prompt": False}, "u"),
        (FIRST + "{{ tools is none }}{{ enable_thinking is defined }}", {}, "uTrueFalse"),
        (FIRST + "{{ enable_thinking }}", {"enable_thinking": False, "tools": None}, "uFalse"),
        (FIRST + "{{ tools | tojson }}", {"tools": [{"z": "<é>", "a": 1}]}, 'u[{"z": "<é>", "a": 1}]'),
        (FIRST + "{{ [1] | tojson(indent=1) }}", {}, "u[\n 1\n]"),
        ("unused", {"chat_template": FIRST + "!"}, "u!"),
    ],
)
def test_what_a_template_may_use(tokenizer_with, template, keywords, want):
    assert text(tokenizer_with(template), **keywords) == want


def test_content_in_parts_needs_a_template_that_reads_them(tokenizer_with):
    messages = [{"role": "user", "content": [{"type": "text", "text": "b"}]}]
    assert text(tokenizer_with("{{ messages[0].content[0].text }}"), messages) == "b"
    for template in ("{{ ':' + messages[0].content }}", FIRST, "{{ messages[0].content is string }}"):
        with refused('0 has a list of parts as its "content": pass a string'):
            text(tokenizer_with(template), messages)


def test_a_template_knows_the_date(tokenizer_with):
    before = datetime.now().year
    assert int(text(tokenizer_with("{{ strftime_now('%Y') if messages }}"))) in (before, datetime.now().year)


def test_the_start_token_comes_once(tokenizer_with):
    settings = {"add_bos_token": True, "bos_token": "<|endoftext|>", "eos_token": {"content": "<e>"}, "pad_token": None}
    tokenizer = tokenizer_with("{{ bos_token }}" + FIRST + "{{ eos_token }}{{ pad_token }}", **settings)
    assert tokenizer.encode_chat("b") == tokenizer.encode("b<e>") == [END, 98, 261]


def test_named_templates_and_files_that_replace_them(tokenizer_with, tmp_path):
    named = [{"name": name, "template": FIRST + name + "{{ tools or '' }}"} for name in ("default", "tool_use", "rag")]
    tokenizer = tokenizer_with(named)
    assert [text(tokenizer), text(tokenizer, tools=[1])] == ["udefault", "utool_use[1]"]
    assert text(tokenizer, chat_template="rag") == "urag"
    with refused("no chat template is named 'x'; chat_template may be default, rag, tool_use"):
        text(tokenizer, chat_template="x")

    (tmp_path / "chat_template.jinja").write_text(FIRST + "\né\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/rag.jinja").write_text(FIRST + "file")
    tokenizer = tokenizer_with(named)
    assert [text(tokenizer), text(tokenizer, chat_template="rag")] == ["u\né", "ufile"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "the model has no chat template"),
        (5, "its chat_template must be a string, or a list"),
        ("a\n{% for m in messages %}", "the chat template has an error on line 2"),
        ("{{ messages | no_such_filter }}", "No filter named 'no_such_filter'"),
        ("hello", "never reads its messages"),
        (FIRST + "{{ raise_exception('roles must alternate') }}", "failed on these messages: roles must alternate"),
        ("{{ messages[0].content + 1 }}", "failed on these messages"),
        ("{{ messages.append(1) }}", "'append' of 'list' object is unsafe"),
        ("{{ messages.__class__.__name__ }}", "'__class__' of 'list' object is unsafe"),
        (FIRST + "{% include 'config.json' %}", "no loader"),
    ],
)
def test_a_bad_template_hinders_only_chat(tokenizer_with, template, message):
    tokenizer = tokenizer_with(template)
    assert tokenizer.encode("b") == [98]
    with refused(message):
        text(tokenizer)


@pytest.mark.parametrize(
    ("messages", "keywords", "message"),
    [
        ([], {}, "a list of one or more dicts"),
        (TALK[0], {}, "a list of one or more dicts"),
        ([TALK[0], "b"], {}, 'message 1 must be a dict with a "role"'),
        ([{"role": "user", "text": "b"}], {}, 'message 0 has no "content"'),
        (TALK, {"tools": [len]}, "must be JSON data"),
        (TALK, {"temprature": 0}, "temprature is not an option, and the chat template has no variable of that name"),
    ],
)
def test_bad_messages_and_keywords(tokenizer_with, messages, keywords, message):
    with refused(message):
        text(tokenizer_with(FIRST + "{{ tools }}"), messages, **keywords)
