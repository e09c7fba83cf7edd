"""The dashboard's files. They hold no data: the page calls the API with its user's token."""

from __future__ import annotations

from importlib import resources
from pathlib import PurePath

from litestar import Response, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {
    file.name: file.read_bytes()
    for file in resources.files(__package__).iterdir()
    if PurePath(file.name).suffix in _MEDIA_TYPES
}
# Trusted Types with no policy: the browser refuses to turn any string into markup.
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "media-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "same-origin",
}


@get("/", audience="anyone")
async def get_page() -> Response[bytes]:
    return _file_response("index.html")


@get("/dashboard/{name:str}", audience="anyone")
async def get_asset(name: FromPath[str]) -> Response[bytes]:
    return _file_response(name)


def _file_response(name: str) -> Response[bytes]:
    if name not in _FILES:
        raise NotFoundException
    return Response(
        _FILES[name], media_type=_MEDIA_TYPES[PurePath(name).suffix], headers=_SECURITY_HEADERS
    )


ROUTES = [get_page, get_asset]
