import msgspec
import pytest

from fairq.model import requests as r
from fairq.model.records import Resize
from fairq.model.requests import summarise
from fairq.model.schedules import Firing
from fairq.model.specs import BatchChoice, CancelChoice, SignalChoice

SENTENCES = {
    "Submit batch 3, for the schedule s": r.Submit(3, Firing("s", 0, 0, 0)),
    "Cancel the group {g} of batch 3, with force": r.CancelGroup(3, "{g}", True),
    "Cancel job 3.2": r.CancelJob(300_000_002),
    "Cancel batches: batches 1, 2": r.CancelMany(CancelChoice([1, 2]), False),
    "Hold job 3.2": r.Hold(batch_id=3, job_id=2),
    "Update the cpu, name of batch 3": r.Update(Resize(cpu=1), name="n", batch_id=3),
    "Send USR1 to batch 3": r.SendSignal(SignalChoice("USR1"), batch_id=3),
    "Freeze the scheduler: why": r.SetFreeze(True, "why"),
    "Unfreeze the scheduler": r.SetFreeze(False, None),
    "Undrain the pool p": r.PutPool("p", {"drained": False}),
    "Delete the instance i": r.ChangeInstance("i", "delete"),
    "Call off the maintenance of the pool p": r.PlanMaintenance("p", None),
    "Set the user u: max cores cleared; admin true": r.PutUser(
        "u", {"max_cores": None, "admin": True}
    ),
    "Set the QOS debug: rank 10": r.PutQos("debug", {"rank": 10}),
    "Hold batches: user ann": r.HoldMany(BatchChoice(user="ann"), True, True),
    "Delete the project p": r.DeleteProject("p"),
    "Make the token 12 for pool p": r.AddToken("pool", "p", "12", "digest"),
}


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_request_is_told_in_a_sentence(sentence):
    asked = msgspec.json.decode(msgspec.json.encode(SENTENCES[sentence]))
    assert summarise(asked.pop("change"), asked) == sentence
