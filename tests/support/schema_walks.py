"""Checks of the texts that a schema's grammar allows."""

import json

import jsonschema
import regex


def _pattern(validator, pattern, instance, _):
    """Python's own `re` lacks Unicode's properties."""
    if validator.is_type(instance, "string") and not regex.search(pattern, instance, regex.V0):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


Validator = jsonschema.validators.extend(jsonschema.Draft202012Validator, {"pattern": _pattern})


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def _without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


def assert_walks_validate(schema, reply, at_least=1):
    assert "error" not in reply, (schema, reply["error"])
    validator = Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
    assert len(reply["walks"]) >= at_least
    for walk in reply["walks"]:
        value = json.loads(walk.decode(), object_pairs_hook=_without_repeats)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # no surrogate or infinity
        assert validator.is_valid(value), (schema, walk)
