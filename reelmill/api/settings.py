"""Settings that only the API reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from reelmill.tasks.errors import InvalidSettings
from reelmill.tasks.ledger.records import DEFAULT_TENANT
from reelmill.tasks.settings import Count, FromEnvironment, Seconds

_TOKEN_PATTERN = r"[!-~]+"  # printable ASCII without spaces
_PREFIX_PATTERN = r"s3://[\w.-]+(/.*)?"


class ApiSettings(FromEnvironment, frozen=True, kw_only=True):
    api_tokens: str = ""  # name:token,...
    api_inputs: str = ""  # name:s3://bucket/prefix/,...
    api_outputs: str = ""  # the same form
    api_metrics_token: str | None = None
    api_max_uploads: Count = 32  # written to the store at once
    api_stall_seconds: Seconds = 60.0  # the longest pause within a request body

    def __post_init__(self) -> None:
        if self.api_metrics_token and not re.fullmatch(_TOKEN_PATTERN, self.api_metrics_token):
            raise InvalidSettings("REELMILL_API_METRICS_TOKEN: must be ASCII, without spaces")
        if self.api_metrics_token in self.tenant_by_token:
            raise InvalidSettings("REELMILL_API_METRICS_TOKEN: is also a tenant's token")
        _ = self.input_prefixes, self.output_prefixes  # each raises if its variable is malformed

    def __repr__(self) -> str:
        return "ApiSettings(...)"  # it holds tokens

    @property
    def tenant_by_token(self) -> dict[str, str]:
        """A tenant may have several tokens, so that one can be replaced without a gap."""
        tenants: dict[str, str] = {}
        entries = _parse_entries("REELMILL_API_TOKENS", self.api_tokens, _TOKEN_PATTERN, "token")
        for name, token in entries:
            if tenants.setdefault(token, name) != name:
                raise InvalidSettings("REELMILL_API_TOKENS: two tenants have the same token")
        return tenants

    @property
    def input_prefixes(self) -> dict[str, list[str]]:
        return self._prefixes_by_tenant("REELMILL_API_INPUTS", self.api_inputs)

    @property
    def output_prefixes(self) -> dict[str, list[str]]:
        return self._prefixes_by_tenant("REELMILL_API_OUTPUTS", self.api_outputs)

    def _prefixes_by_tenant(self, variable: str, text: str) -> dict[str, list[str]]:
        tenants = set(self.tenant_by_token.values()) or {DEFAULT_TENANT}
        prefixes: dict[str, list[str]] = {name: [] for name in tenants}
        for name, prefix in _parse_entries(variable, text, _PREFIX_PATTERN, "s3://bucket/prefix/"):
            if name not in tenants:
                known = ", ".join(sorted(tenants))
                raise InvalidSettings(f"{variable}: {name} is no tenant; the tenants are {known}")
            prefixes[name].append(prefix.rstrip("/") + "/")
        return prefixes


def _parse_entries(
    variable: str, text: str, pattern: str, example: str
) -> Iterator[tuple[str, str]]:
    """Parses `name:value,...`. An error gives only the position, since a value may be secret."""
    for position, entry in enumerate(text.split(","), 1):
        name, _, value = (part.strip() for part in entry.partition(":"))
        if re.fullmatch(r"[\w.@-]{1,64}", name) and re.fullmatch(pattern, value):
            yield name, value
        elif entry.strip():
            raise InvalidSettings(f"{variable}: entry {position} is not of the form name:{example}")
