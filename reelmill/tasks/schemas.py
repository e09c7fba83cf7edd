"""JSON Schemas: refused at submission if they cannot be enforced, and checked on every answer."""

from __future__ import annotations

import json
from typing import Any

import jsonschema
import llguidance
import referencing

from reelmill.tasks.errors import InvalidSpec, JobError


def for_decoding(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema for constrained decoding. Free whitespace would use up a small model's tokens."""
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    return schema | {"x-guidance": spacing}


def grammar_of(schema: dict[str, Any]) -> str:
    return llguidance.LLMatcher.grammar_from_json_schema(json.dumps(for_decoding(schema)))


def check_schema(schema: dict[str, Any]) -> None:
    try:
        _validator_class(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InvalidSpec(f"schema: at {error.json_path}: {error.message}", "schema") from None
    try:
        problem = llguidance.LLMatcher.validate_grammar(grammar_of(schema))
    except ValueError as error:
        problem = str(error)
    if problem:
        raise InvalidSpec(f"schema: cannot be enforced: {problem.splitlines()[0]}", "schema")


def parse_answer(text: str, schema: dict[str, Any]) -> Any:
    """The answer as a JSON value. Raises `JobError` if it does not fit the schema."""
    try:
        value = json.loads(text)
    except ValueError as error:
        raise JobError("schema_mismatch", f"The answer is not JSON: {error}.") from None
    # An empty registry: a `$ref` is never fetched.
    validator = _validator_class(schema)(schema, registry=referencing.Registry())
    if mismatch := jsonschema.exceptions.best_match(validator.iter_errors(value)):
        where = mismatch.json_path
        raise JobError(
            "schema_mismatch", f"The answer breaks the schema at {where}: {mismatch.message}"
        )
    return value


def _validator_class(schema: dict[str, Any]) -> Any:
    if not isinstance(schema.get("$schema", ""), str):
        raise InvalidSpec("schema: `$schema` must be a string", "schema")
    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
