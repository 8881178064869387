"""`policylens jobs`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.output import job_progress, note
from policylens_cli.resources import created, resource_commands

if TYPE_CHECKING:
    from policylens import Client

app = typer.Typer()
jobs = resource_commands(
    "job",
    services=(),
    listing=lambda client: client.list_jobs(),
    get=lambda client, name: client.get_job(name),
    delete=lambda client, name: client.delete_job(name),
    columns={
        "NAME": lambda job: job.name,
        "STATE": lambda job: job.State.Name(job.state).removeprefix("STATE_").lower(),
        "CREATED": created,
        "DESCRIPTION": lambda job: job.description,
        "OUTCOME": lambda job: job.result or job.error.message,
    },
)
app.add_typer(jobs, name="jobs", help="List, watch, cancel and resume jobs.")


@jobs.command()
def watch(name: str, server: Server = None) -> None:
    """Show a job's progress until it ends, then print what it made."""
    with connect(server) as client, job_progress() as show:
        result = client.wait(name, show)
    print(result)


@jobs.command()
def cancel(name: str, server: Server = None) -> None:
    """Stop a job. Its last checkpoint stays."""
    with connect(server) as client:
        job = client.cancel_job(name)
    stopped = job.state == job.STATE_CANCELLED
    note(f"cancelled {job.name}" if stopped else f"{job.name} had ended already")


@jobs.command()
def resume(name: str, env_package: EnvPackages = None, server: Server = None) -> None:
    """Go on with a cancelled or failed training job, from its last checkpoint."""
    with connect(server, "training") as client:
        see_through(client, client.resume_training(name).name, private=not server)


def see_through(client: Client, job: str, private: bool) -> None:
    """Watches a training job that this command started, and prints its model."""
    note(f"started {job}")
    try:
        with job_progress() as show:
            model = client.wait(job, show)
    except KeyboardInterrupt:
        if private:  # its worker ends with this command
            client.cancel_job(job)
            note(f"stopped; to go on: policylens jobs resume {job}")
        else:
            note(f"the job goes on; to watch it again: policylens jobs watch {job}")
        raise
    print(model.removeprefix("models/"))
