"""Recurring runs."""

import re
from collections.abc import Iterator

import kfp
from kfp_server_api import V2beta1RecurringRun

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import SpecError

from .client import Cluster

_SECONDS = {"m": 60, "h": 3600, "d": 86400}
_CRON_FIELD = r"(?:[\d*?,/-]|[A-Za-z]{3})+"
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


def _without_day_7(days: str) -> str:
    """Rewrite one entry of the weekday field. Cron takes 0 or 7 for Sunday, and Kubeflow only 0."""
    ending = re.fullmatch(rf"(?:([0-7]|{'|'.join(_DAYS)})-)?7(?:/([1-9]))?", days.lower())
    if not ending:
        return days
    first = _DAYS.index(ending[1]) if ending[1] in _DAYS else int(ending[1] or 7)
    return ",".join(str(day) for day in sorted({day % 7 for day in range(first, 8, int(ending[2] or 1))}))


def trigger_of(schedule: str) -> dict[str, object]:
    if interval := re.fullmatch(r"([1-9]\d*)([mhd])", schedule):
        return {"interval_second": int(interval[1]) * _SECONDS[interval[2]]}
    fields = schedule.split()
    if len(fields) not in (5, 6) or not all(re.fullmatch(_CRON_FIELD, each) for each in fields):
        raise SpecError(
            f"--schedule {schedule!r} is not a schedule.",
            expected="an interval such as 30m, 6h or 7d, or a cron line such as '0 3 * * 1'",
        )
    fields[-1] = ",".join(map(_without_day_7, fields[-1].split(",")))
    # Kubeflow's cron lines begin with the second, so a usual one would run every hour instead of every day.
    return {"cron_expression": " ".join(["0", *fields][-6:])}


def _recurring_runs(client: kfp.Client, experiment_id: str) -> Iterator[V2beta1RecurringRun]:
    token = ""
    while True:
        page = client.list_recurring_runs(page_token=token, page_size=100, experiment_id=experiment_id)
        yield from page.recurring_runs or ()
        if not (token := page.next_page_token):
            return


def replace_schedule(cluster: Cluster, client: kfp.Client, name: str, experiment_id: str, **job: object) -> str:
    """Make a recurring run, turn off the experiment's earlier ones of that name, and return its id."""
    with cluster.requesting("list the recurring runs"):
        earlier = [each for each in _recurring_runs(client, experiment_id) if each.display_name == name]
    # The new one comes first, so that a refusal leaves the earlier one running.
    with cluster.requesting("make the recurring run"):
        made = client.create_recurring_run(experiment_id, job_name=name, no_catchup=True, **job)
    progress.say(f"Scheduled {name}.")
    for each in earlier:
        if each.status != "DISABLED":
            page = cluster.page(f"recurringrun/details/{each.recurring_run_id}")
            # Deleting it would also end the run that it has under way.
            with cluster.requesting(f"turn off the earlier schedule, which now runs beside the new one: {page}"):
                client.disable_recurring_run(each.recurring_run_id)
            progress.say(f"Its earlier schedule is turned off: {page}")
    return made.recurring_run_id
