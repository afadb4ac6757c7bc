"""The schema agrees with the loader, for editors with either version of YAML."""

import jsonschema
import pytest
import yaml
from ruamel.yaml import YAML

from tests.helpers.job_files import (
    AS_TYPED_FILE,
    EVERY_KEY,
    MANUAL_EXAMPLES,
    MEANINGS,
    SCHEMA,
)


def assert_schema_accepts(text):
    for parsed in (YAML(typ="safe", pure=True).load(text), yaml.safe_load(text)):
        jsonschema.Draft7Validator(SCHEMA).validate(parsed)


@pytest.mark.parametrize("text", ["comand: x", "resources: {memory: 32}", "record: maybe", "env: [A=1]"])
def test_the_schema_refuses_mistakes(text):
    with pytest.raises(jsonschema.ValidationError):
        assert_schema_accepts(text)


@pytest.mark.parametrize("text", [EVERY_KEY, AS_TYPED_FILE, *MEANINGS, *MANUAL_EXAMPLES])
def test_the_schema_accepts_what_the_loader_does(text):
    assert_schema_accepts(text)
