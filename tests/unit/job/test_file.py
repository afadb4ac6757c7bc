"""A job file means what it looks like, and the schema agrees with the loader."""

import json
from dataclasses import fields

import jsonschema
import pytest
from ruamel.yaml import YAML

from tachograph import Job, Kubernetes, Plugins, Resources
from tachograph.job.file import keys
from tests.helpers.job_files import (
    AS_TYPED,
    AS_TYPED_FILE,
    EVERY_KEY,
    MANUAL_EXAMPLES,
    MEANINGS,
    SCHEMA,
    THE_SAME_JOB,
)


@pytest.mark.parametrize(
    "saved",
    [
        EVERY_KEY,
        EVERY_KEY.rstrip(),
        EVERY_KEY.encode("utf-8-sig"),
        EVERY_KEY.encode("utf-16"),
        EVERY_KEY.encode("utf-16-be"),
        EVERY_KEY.replace("\n", "\r\n"),
        f"%YAML 1.1\n---\n{EVERY_KEY}---\n",
        EVERY_KEY.replace("name: finetune\n", "name:\tfinetune\t# a note\n\t\n").replace("café", "café\t"),
        json.dumps(YAML(typ="safe", pure=True).load(EVERY_KEY), indent="\t"),
    ],
    ids=["plain", "unended", "bom", "utf-16", "utf-16-be", "crlf", "markers", "tabs", "json"],
)
def test_a_file_gives_the_same_job_as_python_however_it_was_saved(read, saved):
    assert read(saved) == THE_SAME_JOB


def test_words_and_variables_reach_the_job_as_typed(read):
    job = read(AS_TYPED_FILE)
    assert (list(job.command[1:]), list(job.env.values())) == (AS_TYPED, AS_TYPED)


@pytest.mark.parametrize("text", MEANINGS)
def test_a_value_means_what_it_looks_like(read, text):
    assert read(f"command: true\n{text}") == Job("true", **MEANINGS[text])


def test_a_command_given_apart_replaces_the_files(read):
    assert read("command: a | b").command == ("sh", "-c", "a | b")
    assert read("command: [train, a=1,b=2,--lr,3]").command == ("train", "a=1", "b=2", "--lr", "3")
    assert read("command: [seq,1,3]").command == ("seq", "1", "3")
    assert read("command: a | b", ["c"]).command == read("name: x", ["c"]).command == ("c",)


def test_paths_are_relative_to_the_file(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    job = read("command: x\nworkdir: src\nmounts: [../data:/data:ro, src/in:/in, ~/cache:/cache, /abs:/abs]")
    assert job.workdir == f"{tmp_path}/src"
    assert job.mounts == (f"{tmp_path.parent}/data:/data:ro", "./in:/in", "~/cache:/cache", "/abs:/abs")
    assert read("command: x\nworkdir: ~/src").workdir == "/home/ada/src"
    assert read("command: x").workdir is None


def test_the_published_schema_is_the_loaders():
    remedy = "run `python -m tachograph.job.file.keys > docs/job.schema.json`"
    assert keys.schema() == SCHEMA, remedy
    jsonschema.Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("part", [Job, Resources, Plugins, Kubernetes])
def test_every_field_has_a_key(part):
    section = SCHEMA if part is Job else SCHEMA["properties"][part.__name__.lower()]
    names = {key.lower() for key in section["properties"]}
    assert names == {field.name.replace("_", "") for field in fields(part)}


def test_the_manuals_examples_are_job_files(read):
    assert MANUAL_EXAMPLES
    for example in MANUAL_EXAMPLES:
        assert read(example).command
