"""The dashboard's files. Every page is the same document, which holds no data."""

from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).parent / "static"
_DOCUMENT = (STATIC / "index.html").read_text()
PAGES = (
    *("/", "/batches", "/batches/{batch}", "/batches/{batch}/jobs/{job}", "/jobs"),
    *("/pools", "/instances/{name}", "/users", "/usage", "/requests"),
    *("/shares", "/schedules", "/projects", "/tokens", "/terminal", "/policy"),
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
    for path in PAGES:
        app.router.add_get(path, page)
    for file in STATIC.rglob("*.*"):

        async def send(_: web.Request, file: Path = file) -> web.FileResponse:
            return web.FileResponse(file, headers=HEADERS)

        app.router.add_get(f"/static/{file.relative_to(STATIC)}", send)


async def page(request: web.Request, status: int = 200) -> web.Response:
    """Its links are relative, since a proxy may serve it under any path."""
    upwards = "../" * (request.rel_url.raw_path.count("/") - 1)
    text = _DOCUMENT.replace('"./', f'"./{upwards}')
    return web.Response(text=text, status=status, content_type="text/html", headers=HEADERS)
