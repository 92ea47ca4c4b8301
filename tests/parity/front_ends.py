"""Runs a case through each front end's public interface. Every function returns a list of record dicts."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import stream
import stream.cli


def run_replay(case, **options):
    return stream.replay(case.events, case.model, **case.columns, **case.options, **options).to_dicts()


def run_monitor(case):
    monitor, records = stream.Monitor(case.model, **case.options), []
    monitor.subscribe(records.append)  # unlike observe's result, this includes silence alerts
    for event in case.events.iter_rows(named=True):
        monitor.observe(**event)
    return [record.to_dict() for record in records]


def run_replay_command(case, directory):
    case.events.write_ndjson(directory / "events.jsonl")
    return _run_command("replay", case, directory / "events.jsonl", directory / "replay.jsonl")


def run_watch_command(case, directory):
    """The input is a pipe, since `watch` would follow a file for ever."""

    def write_events():
        with os.fdopen(write_descriptor, "w") as pipe:
            pipe.write(case.events.write_ndjson())

    read_descriptor, write_descriptor = os.pipe()
    with ThreadPoolExecutor(1) as executor, os.fdopen(read_descriptor):
        executor.submit(write_events)
        return _run_command("watch", case, f"/dev/fd/{read_descriptor}", directory / "watch.jsonl")


def _run_command(command, case, source, output):
    arguments = [command, str(source), "--model", case.model, "--output", str(output)]
    for name, value in (case.columns | case.options).items():
        flag = "--rule" if name == "rules" else f"--{name.replace('_', '-')}"
        arguments += [flag] if value is True else [flag, str(value)]
    assert stream.cli.main(arguments) == 0
    return [json.loads(line) for line in output.read_text().splitlines()]


def run_service(case, client, name):
    client.put(f"/streams/{name}", json={"model": case.model, **case.options}).raise_for_status()
    response = client.post(f"/streams/{name}/events?records=true", content=case.events.write_json())
    result = response.raise_for_status().json()
    assert result["rejected"] == []
    return result["records"]
