"""What every route needs: routing, access, limits and OpenAPI."""

from .call import Actor, Call, Owner, fields_named, respond, select_fields
from .routing import RAW_BYTES, Access, PageSize, Query, Response, Routes, Seconds, Upload
from .services import NeedsLeader, Services
