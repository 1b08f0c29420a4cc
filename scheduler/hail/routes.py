"""All of Hail's routes. /openapi.json leaves them out: Hail's client is their description."""

from . import billing, reading, submitting

HAIL_ROUTES = [route for module in (submitting, reading, billing) for route in module.routes]
