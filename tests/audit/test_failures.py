"""Nothing that a client received is lost: not to kill -9, a database restart, a stall or a full disk."""

import asyncio
import resource
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import aiohttp
import psutil
import pytest
from msgspec.structs import replace

from gateway.audit import log as log_module
from gateway.audit import queries, writer
from gateway.audit.config import AuditConfig
from gateway.audit.database import transaction
from gateway.audit.verify import verify
from gateway.errors import ApiError
from tests.audit.samples import append, connected, record, running
from tests.support.gateway import eventually, gateway_process, write_config


@asynccontextmanager
async def traffic(*clients):
    """Keeps asking, streamed and plain. Yields the ids that came whole, and the statuses of the rest."""
    received, refused = [], []

    async def ask_forever(client, stream):
        while True:
            with suppress(aiohttp.ClientError):
                reply = await client.ask(stream=stream)
                if reply.status == 200 and reply.notes:
                    received.append(reply.note["id"])
                    continue
                refused.append(reply.status)
            await asyncio.sleep(0.02)

    tasks = [asyncio.create_task(ask_forever(client, number % 2)) for client in clients for number in range(6)]
    try:
        yield received, refused
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def grows(received, by=100):
    goal = len(received) + by
    await eventually(lambda: len(received) >= goal)


async def readiness_becomes(client, status):
    async def check():
        return (await client.request("GET", "/readyz")).status == status

    await eventually(check)


def assert_all_logged(url, received):
    config = AuditConfig(url=url)
    with connected(config) as connection:
        found = (each.record for each in queries.stream(connection))
        delivered = {each["id"] for each in found if each["outcome"] == "answered" and not each["undelivered"]}
        report = verify(connection, config)
    assert set(received) <= delivered
    assert report.problems == []
    return report


async def assert_refuses_without_asking(client, upstream):
    await readiness_becomes(client, 503)
    reply = await client.ask(model="unasked")
    assert (reply.status, reply.json["error"]["code"]) == (503, "audit_unavailable")
    assert not any(seen.body["model"] == "unasked" for seen in upstream.seen)


async def test_kill_9_under_load(url, upstream, tmp_path):
    config_file = write_config(tmp_path, upstream.url, audit={"url": url})
    async with gateway_process(config_file) as client, traffic(client) as (received, _):
        await grows(received, 300)
        client.process.kill()
        await client.process.wait()
    assert assert_all_logged(url, received).open_writers == 1


async def test_workers_share_one_sqlite_file_and_outlive_each_other(upstream, tmp_path):
    async with gateway_process(write_config(tmp_path, upstream.url), "--workers", "2") as client:
        async with traffic(client) as (received, refused):
            await grows(received)
            psutil.Process(client.process.pid).children()[0].kill()
            await grows(received)
        assert refused == []
    assert_all_logged(f"sqlite:///{tmp_path}/audit.db", received)


async def test_two_gateways_ride_out_a_crash_of_their_postgresql(postgres, upstream, tmp_path):
    url = postgres.new_database()
    config_file = write_config(tmp_path, upstream.url, audit={"url": url})
    async with gateway_process(config_file) as one, gateway_process(config_file) as other:
        name = (await one.ask()).note["id"]
        assert (await other.request("GET", f"/v1/uncertainty/{name}")).json["id"] == name
        async with traffic(one, other) as (received, refused):
            await grows(received)
            await asyncio.to_thread(postgres.crash)
            try:
                for client in (one, other):
                    await assert_refuses_without_asking(client, upstream)
                assert (await one.request("GET", f"/v1/uncertainty/{name}")).status == 503
            finally:
                await asyncio.to_thread(postgres.start)
            for client in (one, other):
                await readiness_becomes(client, 200)
            await grows(received)
        assert (await other.request("GET", f"/v1/uncertainty/{name}")).status == 200
    assert 503 in refused
    report = assert_all_logged(url, received)
    assert (report.writers, report.open_writers) == (2, 0)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system is not permitted")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_disk(small_disk, upstream, tmp_path):
    url, ballast = f"sqlite:///{small_disk}/audit.db", small_disk / "ballast"
    async with gateway_process(write_config(tmp_path, upstream.url, audit={"url": url})) as client:
        async with traffic(client) as (received, _):
            await grows(received, 20)
            with pytest.raises(OSError, match="No space left"):
                ballast.write_bytes(bytes(20 << 20))
            await assert_refuses_without_asking(client, upstream)
            ballast.unlink()
            await readiness_becomes(client, 200)
            await grows(received)
        assert any("disk is full" in line for line in client.logs)
    assert_all_logged(url, received)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_a_file_that_may_not_grow(upstream, tmp_path):
    """The full disk for those who may not mount one."""
    async with gateway_process(write_config(tmp_path, upstream.url)) as client, traffic(client) as (received, _):
        await grows(received, 20)
        usual = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        await assert_refuses_without_asking(client, upstream)
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, usual)
        await grows(received)
    assert_all_logged(f"sqlite:///{tmp_path}/audit.db", received)


@asynccontextmanager
async def stalled(config):
    with connected(config) as connection, transaction(connection):
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("LOCK TABLE qualm_records")
        yield


async def test_a_commit_past_its_deadline_is_refused_and_later_logged_as_undelivered(config):
    config, late = replace(config, commit_timeout=0.2), record()
    await append(replace(config, commit_timeout=5), [record()])
    async with running(config) as log:
        async with stalled(config):
            with pytest.raises(ApiError, match="audit log"):
                await log.append([late])
            with pytest.raises(ApiError):
                log.admit()
            assert log.backlog == 1
        with connected(config) as connection:
            await eventually(lambda: (found := queries.find(connection, late.id)) and found.record["undelivered"])
            assert verify(connection, config).problems == []
        await eventually(lambda: log.ready)
        assert (log.backlog, log.lost) == (0, 0)


async def test_serving_on_keeps_what_it_can_and_counts_the_rest(sqlite, monkeypatch):
    monkeypatch.setattr(log_module, "BACKLOG_BYTES", 5000)
    config = replace(sqlite, on_failure="serve", commit_timeout=0.2)
    async with running(config) as log:
        async with stalled(config):
            for _ in range(20):
                log.admit()
                await log.append([record(action="block", response_id="resp_1")])
            assert not log.ready and await log.withheld_among(["resp_1"])
        await eventually(lambda: log.ready and not log.backlog)
    with connected(config) as connection:
        found = list(queries.stream(connection))
    assert 0 < log.lost == 20 - len(found) < 20
    assert not any(each.record["undelivered"] for each in found)


async def test_what_cannot_be_committed_by_shutdown_counts_as_lost(sqlite):
    config = replace(sqlite, on_failure="serve", commit_timeout=0.1)
    await append(sqlite, [record()])
    async with stalled(config), running(config) as log:
        await log.append([record(), record()])
    assert log.lost == 2


async def test_a_commit_whose_reply_was_lost_is_not_written_twice(config, monkeypatch):
    failures = [True]

    @contextmanager
    def loses_the_reply(connection):
        with transaction(connection):
            yield
        if failures and failures.pop():
            raise connection.dialect.loaded_dbapi.OperationalError("connection lost")

    monkeypatch.setattr(writer, "transaction", loses_the_reply)
    async with running(config) as log:
        for _ in range(2):
            await log.append([record(), record()])
    with connected(config) as connection:
        report = verify(connection, config)
    assert (failures, report.problems, report.records, report.writers) == ([], [], 4, 1)


async def test_a_deleted_file_is_replaced_rather_than_written_into_nowhere(sqlite, tmp_path):
    later = record()
    async with running(sqlite) as log:
        await log.append([record()])
        for path in tmp_path.glob("audit.db*"):
            path.unlink()
        await log.append([later])
    with closing(sqlite3.connect(tmp_path / "audit.db")) as connection:
        assert connection.execute("SELECT id FROM qualm_records").fetchall() == [(later.id,)]
