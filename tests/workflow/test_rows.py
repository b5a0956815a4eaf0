import gzip
import json
from pathlib import Path

import pytest

from detectors.errors import InputError
from detectors.rows import parse_row, read_rows
from gateway.collect.questions import read_questions
from tests.workflow.support import completion

FIXTURES = Path(__file__).parent / "fixtures"
CLEAN = 'question,context,answer,hallucinated\nWho?,"Zoë, we think",Zoë,false\nWhen?,"In\nMay",June,true\n'


def read(tmp_path, content, name="rows.csv", reader=read_rows):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(reader(path))


def test_the_first_format_version_opens():
    full, text, exported = read_rows(FIXTURES / "rows-v1.jsonl")
    assert (full.id, full.group, full.model, full.hallucinated) == ("full", "cafe", "tiny", False)
    assert (full.sampling, full.accepted, full.sampled_at_random) == ({"temperature": 1.0}, ["Lima"], None)
    assert full.answer.logprobs.chosen.tolist() == [-0.25, -1.0, -0.125]
    assert (text.answer.reason, text.answer.text[text.spans[0].start : text.spans[0].end]) == ("no_logprobs", "Quito")
    assert exported.sampled_at_random is True
    assert exported.answer.logprobs.scores() == full.answer.logprobs.scores()


def test_k_limits_completions_and_evidence_keeps_the_ranks_it_was_scored_with():
    full, _, exported = read_rows(FIXTURES / "rows-v1.jsonl", k=2)
    assert (full.answer.logprobs.k, exported.answer.logprobs.k) == (2, 3)


def test_a_csv_row_becomes_a_prompt_and_an_answer():
    rows = list(read_rows(FIXTURES / "answers.csv"))
    assert [row.hallucinated for row in rows] == [False, True, False, True]
    assert rows[1].answer.context == 'Zoë runs it; her sign says "Bem-vindo".'
    assert rows[1].answer.messages[0]["content"].endswith("Question: Who runs the café?")
    assert rows[1].answer.text == "Marta, since 2001."


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        gzip.compress(CLEAN.encode()),
        "Answers, by question\nsep=,\n\n" + CLEAN + ",,,\n\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("false\n", "false\n\nquestion,context,answer,hallucinated\n"),
        CLEAN.replace("false", "false,").replace("true", "true,"),
        'QUESTION; Context ;Response;Hallucinated?\nWho?;Zoë, we think; Zoë ;No\nWhen?;"In\nMay";June;YES',
        'n\thallucinated\tanswer\tcontext\tquestion\nx\t0\tZoë\tZoë, we think\tWho?\n\tTRUE\tJune\t"In\nMay"\tWhen?\n',
        '{"Question": "Who?", "context": "Zoë, we think", "answer": "Zoë", "hallucinated": 0}\n\n'
        '\ufeff{"question": "When?", "context": ["In\\nMay"], "response": "June", "Hallucinated": "yes"}',
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("true", "maybe"), "line 3: `hallucinated` is 'maybe'"),
        (CLEAN.encode("cp1252"), "line 2: not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: not UTF-8"),
        (CLEAN.replace("June", "June, I think"), "line 3: 5 cells"),
        ("question,answer,context\nWho, then?,Ada,\nWhy?,So,\n", "line 2: 4 cells"),
        (CLEAN + 'Why?,"never closed\n', "line 5: a quoted cell"),
        ("question,reply\nWho?,Ada\n", "found no header"),
        ("answer,response\na,b\n", "two columns give `response`"),
        (b"PK\x03\x04rest", "save the sheet as CSV"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        ('{"response": "a"}\n{"response": "b', "line 2: not valid JSON"),
        ('[{"response": "a"}]', "turns an array into lines"),
        ('{"id": "a"}', "line 1: the row has no answer"),
        ('{"version": 2, "response": "a"}', "upgrade Qualm"),
        ('{"completion": "Paris"}', "text alone goes in `response`"),
        ('{"response": "a", "messages": "Who?"}', "`messages` must be"),
        ('{"response": "abc", "spans": [{"start": 1, "end": 9}]}', "span 1-9"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_repeats_of_a_question_share_a_group(tmp_path):
    rows = read(tmp_path, "question,answer\nWho is Zoë?,a\nwho  is Zoe\u0308?,b\nWho is Ada?,a\n")
    assert rows[0].group == rows[1].group != rows[2].group


def test_odd_text_passes():
    text = "Half \ud83d a pair \x00 and 🙂"
    row = parse_row(
        json.dumps({"completion": completion(text), "messages": [{"role": "user", "content": text}]}).encode()
    )
    assert len(row.answer.text) == len(text)
    assert len(row.answer.logprobs) == 7


@pytest.mark.parametrize("cell", ["Lima|Ciudad", "Lima; Ciudad", '"[""Lima"", ""Ciudad""]"', "\"['Lima', 'Ciudad']\""])
def test_accepted_answers_in_one_cell(tmp_path, cell):
    (question,) = read(tmp_path, f"Quiz\nQuestion,Expected answer\nWhere?,{cell}\n", reader=read_questions)
    assert question.answers == ["Lima", "Ciudad"]


def test_a_question_keeps_its_id_when_the_file_changes(tmp_path):
    first = read(tmp_path, "question\nWho?\nWho?\n", reader=read_questions)
    later = read(tmp_path, "question\nWhy?\nWho?\nWho?\n", reader=read_questions)
    assert first == later[1:]
    assert first[0].id != first[1].id
    assert first[0].group == first[1].group


def test_two_questions_cannot_share_an_id(tmp_path):
    with pytest.raises(InputError, match="line 3: an earlier question also has the id"):
        read(tmp_path, "id,question\n1,Who?\n1,Why?\n", reader=read_questions)
