"""What the servers that follow ask of the leader."""

import time

from ...driver import inquiries
from ...driver.inquiries import Inquiry, TimedFindings
from ..http import Call, Routes

routes = Routes(prefix="")


@routes.add("POST", inquiries.PATH, "server", body_limit=16 * 2**20)
async def inquire(call: Call, body: Inquiry) -> TimedFindings:
    began = time.perf_counter()
    findings = inquiries.look_up(call.services.driver.view, body)
    return TimedFindings(findings, time.perf_counter() - began)
