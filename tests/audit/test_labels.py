"""Labels, and the random sample."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from detectors.answer import Answer
from detectors.errors import InputError
from gateway.audit import labels
from gateway.audit.chain import Chain
from gateway.audit.filters import Filter
from gateway.audit.queries import find
from gateway.audit.verify import verify
from tests.audit.samples import connected, record, write

CHAIN = Chain("a secret")


def test_an_admin_outranks_a_client_and_every_label_is_kept(config):
    (name,) = write(config, [record(risk=0.3)])
    said = [("bot", True), ("bot", True), ("bot", False), ("ada", True), ("bot", False), ("ada", False)]
    with connected(config) as connection:
        counting = [
            labels.add_label(connection, CHAIN, name, wrong, author, by_admin=author == "ada")["hallucinated"]
            for author, wrong in said
        ]
        assert counting == [True, True, False, True, True, False]
        assert [(event["author"], event["hallucinated"]) for event in find(connection, name).history] == said[1:]
        assert labels.count_labels(connection) == {"small": (1, 0, 0, 0)}
        assert labels.labelled_scores(connection, Filter()) == [(0.3, False, False)]
        assert verify(connection, config).problems == []


def test_labelled_records_come_in_pages(config):
    ids = write(config, [record(time=1.0 + index // 2) for index in range(6)])
    with connected(config) as connection:
        for index, name in enumerate(ids[:5]):
            labels.add_label(connection, CHAIN, name, index != 3, "bot")
        first = labels.labelled_page(connection, Filter(), 3, hallucinated=True)
        second = labels.labelled_page(connection, Filter(), 3, first.cursor, hallucinated=True)
    assert [each.record["id"] for each in first.records + second.records] == [ids[4], ids[2], ids[1], ids[0]]
    assert second.cursor is None


def test_only_an_admins_label_on_a_drawn_record_is_sampled_at_random(config):
    ids = write(config, [record() for _ in range(3)])
    with connected(config) as connection:

        def draw():
            return labels.draw(connection, CHAIN, "small", "ada").record["id"]

        drawn = draw()
        assert not labels.add_label(connection, CHAIN, drawn, True, "bot")["sampled_at_random"]
        assert {draw() for _ in range(5)} == {drawn}
        assert labels.add_label(connection, CHAIN, drawn, True, "ada", by_admin=True)["sampled_at_random"]
        skipped = draw()
        labels.skip(connection, CHAIN, skipped, "ada")
        (picked,) = set(ids) - {drawn, skipped}
        assert not labels.add_label(connection, CHAIN, picked, False, "ada", by_admin=True)["sampled_at_random"]
        with pytest.raises(InputError, match="not in the random sample"):
            labels.skip(connection, CHAIN, picked, "ada")
        assert labels.count_labels(connection) == {"small": labels.LabelCounts(2, 1, 1, 1)}
        assert draw() == picked
        assert labels.draw(connection, CHAIN, "small", "grace") is None


def test_the_draw_is_even_across_writers_scores_and_earlier_labels(sqlite):
    ids = write(sqlite, [record(risk=0.9, action="block")]) + write(sqlite, [record(risk=0.1) for _ in range(3)])
    write(sqlite, [record(model="other"), record(outcome="disconnected")])
    with connected(sqlite) as connection:
        labels.add_label(connection, Chain(None), ids[1], True, "bot")
        counts = Counter(labels._pick(connection, Filter(model="small", outcome="answered")) for _ in range(400))
    assert len(counts) == 4 and min(counts.values()) > 50  # over five standard deviations below the mean


def test_what_survived_because_of_its_score_or_label_is_never_drawn(sqlite, audit):
    write(replace(sqlite, store_text="withheld"), [record(action="block"), record()])
    with connected(sqlite) as connection:
        assert labels.draw(connection, Chain(None), "small", "ada") is None
        labelled, _ = write(sqlite, [record(), record()])
        labels.add_label(connection, Chain(None), labelled, True, "bot")
        audit(replace(sqlite, max_evidence=0), "prune")
        assert labels.draw(connection, Chain(None), "small", "ada") is None


def test_the_sample_can_be_labelled_from_the_command_line(sqlite, audit):
    plain = replace(sqlite, store_text="none")
    ids = write(plain, [record(), record()])
    drawn = json.loads(audit(plain, "sample", "--model", "small", "--json").stdout)["id"]
    for name in ids:
        audit(plain, "label", name, "hallucinated", "--author", "ada")
    rows = [json.loads(line) for line in audit(plain, "export", "--labelled").stdout.splitlines()]
    assert {row["id"]: row["sampled_at_random"] for row in rows} == {name: name == drawn for name in ids}
    assert json.loads(audit(plain, "export", "--sampled").stdout)["id"] == drawn


def test_a_sample_filtered_by_score_no_longer_counts_as_random(sqlite, audit):
    (name,) = write(sqlite, [record(risk=0.2)])
    audit(sqlite, "sample", "--model", "small")
    audit(sqlite, "label", name, "correct")
    for narrowing in (("--below", 0.5), ("--action", "allow")):
        assert json.loads(audit(sqlite, "export", "--labelled", *narrowing).stdout)["sampled_at_random"] is False
        with pytest.raises(InputError, match="not random"):
            audit(sqlite, "export", "--sampled", *narrowing)
    assert json.loads(audit(sqlite, "export", "--sampled", "--since", "1d").stdout)["sampled_at_random"] is True


def test_the_sample_is_shown_without_scores_and_its_skips_are_told(sqlite, audit):
    (name,) = write(sqlite, [record(risk=0.875, action="block")])
    for options in ((), ("--json",)):
        shown = audit(sqlite, "sample", "--model", "small", *options).stdout
        assert name in shown and "Paris is the capital" in shown
        assert not any(word in shown for word in ("0.875", "entropy", "block", "withheld"))
    audit(sqlite, "label", name, "skip")
    assert "1 drawn records were skipped" in audit(sqlite, "export", "--sampled").stderr
    assert "skipped" not in audit(sqlite, "export", "--sampled", "--model", "other").stderr


def test_text_that_was_kept_for_its_score_is_no_part_of_the_sample(sqlite, audit):
    """A detector that reads text would otherwise be certified on the blocked answers alone."""
    config = replace(sqlite, store_text="withheld")
    made = [record(action=action) for action in ("block", "allow", "block", "allow")]
    for each in made[2:]:
        each.answer = Answer("From a model without logprobs")
    ids = write(config, made)
    for _ in ids:
        audit(
            config, "label", json.loads(audit(config, "sample", "--model", "small", "--json").stdout)["id"], "correct"
        )

    def exported(*options):
        return [json.loads(line) for line in audit(config, "export", *options).stdout.splitlines()]

    for option in ("--sampled", "--labelled"):
        rows = [(row["id"], row["sampled_at_random"], "response" in row) for row in exported(option)]
        assert sorted(rows) == sorted((name, True, False) for name in ids[:2])
    assert {row["id"] for row in exported() if "response" in row} == {ids[0], ids[2]}
    assert not any(row["sampled_at_random"] for row in exported())
