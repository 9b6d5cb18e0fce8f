"""`data.database`: a SQLAlchemy URL in which `$NAME` stands for an environment variable."""

import os
import re
from collections.abc import Mapping
from string import Template
from urllib.parse import quote, unquote

from .credentials import SECRET_OPTION
from .errors import SpecError
from .storage import project_folder

EXAMPLE_URL = "postgresql://ml:$DB_PASSWORD@db/loans"

_PARTS = re.compile(r"(?s)(?:([^:/]*://)([^:/]*(?::(.*))?@)?)?([^?]*)(.*)")
"""The scheme, the credentials, the password in those, the host and path, and the options."""
_VARIABLE = re.compile(r"(?a)\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}")
_FILE_DATABASE = re.compile(r"(?:sqlite|duckdb)(?:\+\w+)?:///(?!:memory:|file:|md:)([^?]+)")


def _parts(url: str) -> tuple[str, ...]:
    match = _PARTS.fullmatch(url)
    assert match
    return match.groups("")


def variables_in(url: str) -> list[str]:
    return Template(url).get_identifiers()


def passwords_in(url: str) -> list[str]:
    """List the password, and the values of options such as `token`."""
    _, _, password, _, options = _parts(url)
    in_options = [match[2] for match in SECRET_OPTION.finditer(f"{options} {unquote(options)}")]
    return [password, *in_options] if password else in_options


def holds_password(url: str) -> bool:
    """Whether a password is written out, and not left to a variable."""
    return not all(map(_VARIABLE.fullmatch, passwords_in(url)))


def with_variables(url: str, variables: Mapping[str, str]) -> str:
    """Put in the variables that are given. Among the credentials and the options they may hold any character."""
    scheme, credentials, _, place, options = _parts(url)
    escaped = {name: quote(variables[name], safe="") for name in variables_in(url) if name in variables}
    parts = ((scheme, variables), (credentials, escaped), (place, variables), (options, escaped))
    return "".join(Template(part).safe_substitute(values) for part, values in parts)


def from_environment(url: str) -> str:
    if unset := [name for name in variables_in(url) if name not in os.environ]:
        raise SpecError(
            f"data.database needs the environment variable {' and '.join(unset)}, which is not set.",
            fix=f"export {unset[0]} before the run; on Kubeflow, give it in kubeflow.secrets",
        )
    return with_variables(url, os.environ)


def written_path(url: str) -> str | None:
    """Give the path in the URL of a database that is a file, as SQLite's is."""
    match = _FILE_DATABASE.match(url)
    return match[1] if match else None


def database_file(url: str) -> str | None:
    """Locate a database that is a file. A relative path starts at the spec's folder, or else at the working one."""
    path = written_path(url)
    return path and os.path.normpath(os.path.join(project_folder(), os.path.expanduser(path)))
