"""The dashboard's files. Every page is the same document, which holds no data."""

from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).parent / "static"
PAGES = (
    *("/", "/batches", "/batches/{batch}", "/batches/{batch}/jobs/{job}", "/jobs"),
    *("/pools", "/instances/{name}", "/users", "/usage", "/requests"),
)
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_pages(app: web.Application) -> None:
    files = {f"/static/{file.relative_to(STATIC)}": file for file in STATIC.rglob("*.*")}
    for path, file in (dict.fromkeys(PAGES, STATIC / "index.html") | files).items():

        async def send(_: web.Request, file: Path = file) -> web.FileResponse:
            return web.FileResponse(file, headers=HEADERS)

        app.router.add_get(path, send)


def missing_page() -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html", status=404, headers=HEADERS)
