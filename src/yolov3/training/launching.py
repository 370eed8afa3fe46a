"""`--device 0,1`: start a process for each device on this machine, and wait for them. Run as a module, it is one."""

import logging
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from yolov3.errors import Interrupted, Yolov3Error
from yolov3.training.batch_parts import PARTS_VARIABLE, BatchTooLargeError
from yolov3.training.job import Job
from yolov3.training.malloc import keep_freed_memory
from yolov3.utils.cores import usable_cores
from yolov3.utils.signals import stop_requests

log = logging.getLogger("yolov3")


def launch(job: Job) -> None:
    devices = job.chosen["device"]
    names = [name.strip().removeprefix("cuda:") for name in devices.split(",")]
    on_cpu = set(names) == {"cpu"}
    if not on_cpu and not (all(map(str.isdecimal, names)) and len(set(names)) == len(names)):
        raise Yolov3Error(f"several devices are different GPU numbers, such as 0,1, or else cpu,cpu; not {devices}")
    job = replace(job, chosen=job.chosen | {"device": "cpu" if on_cpu else "cuda"})
    local_ranks = [str(rank) for rank in range(len(names))] if on_cpu else names
    environment = _environment(len(names))
    while True:
        try:
            return _run_workers(job, local_ranks, environment)
        except BatchTooLargeError as error:
            log.warning("Out of memory. Going on from the last checkpoint, with each batch in %d parts.", error.parts)
            environment[PARTS_VARIABLE] = str(error.parts)
            job = replace(job, may_restart=True)


def _environment(workers: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": str(max(usable_cores() // workers, 1))}
    if sys.platform == "linux":
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {**defaults, **os.environ, "WORLD_SIZE": str(workers), "LOCAL_WORLD_SIZE": str(workers)}


def _run_workers(job: Job, local_ranks: Sequence[str], environment: Mapping[str, str]) -> None:
    with TemporaryDirectory() as temporary, stop_requests() as received:
        folder = Path(temporary)
        (folder / "job.pickle").write_bytes(pickle.dumps(job))
        shared = {**environment, "YOLOV3_RENDEZVOUS": (folder / "rendezvous").as_uri()}
        workers = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, temporary, str(log.getEffectiveLevel())],
                stdout=subprocess.DEVNULL,  # where some releases of gloo chatter
                env=shared | {"RANK": str(rank), "LOCAL_RANK": local_rank},
            )
            for rank, local_rank in enumerate(local_ranks)
        ]
        statuses = _wait(workers, received)
        if any(statuses):
            raise _failure(folder, statuses, received, str(job.folder))


def _wait(workers: Sequence[subprocess.Popen], received: list[int]) -> list[int | None]:
    """Until all are done or one has failed. Returns their statuses at that moment."""
    is_passed_on = False
    try:
        while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
            if received and not is_passed_on:
                is_passed_on = True
                for worker in workers if os.name == "posix" else ():  # elsewhere the console tells them all
                    worker.send_signal(received[0])
            time.sleep(0.1)
        return statuses
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def _failure(folder: Path, statuses: list[int | None], received: list[int], run: str) -> BaseException:
    """The cause, rather than the broken connections that it led to."""
    way_out = f" Continue with --resume {run} and the same --device" if Path(run, "checkpoint.pt").exists() else ""
    if received or (folder / "stopped").exists():
        return Interrupted(f"Stopped.{way_out}", received[0] if received else 2)
    if requests := [int(note.stem) for note in folder.glob("*.parts")]:
        return BatchTooLargeError(max(requests))
    if refusals := sorted(folder.glob("*.refusal")):
        return Yolov3Error(refusals[0].read_text("utf-8"))
    if killed := [(rank, -status) for rank, status in enumerate(statuses) if status and status < 0]:
        return Yolov3Error("worker {} was killed by signal {}.".format(*killed[0]) + way_out)
    crashes = sorted(folder.glob("*.crash"), key=os.path.getmtime)
    return RuntimeError(f"a worker failed.{way_out}\n{crashes[0].read_text('utf-8') if crashes else ''}")


def _work(folder: Path, log_level: int) -> int:
    from yolov3.training.preparation import run_job

    job = pickle.loads((folder / "job.pickle").read_bytes())
    note = folder / os.environ["RANK"]
    log.setLevel(log_level)
    log.addHandler(logging.StreamHandler())
    keep_freed_memory()
    try:
        run_job(job)
    except KeyboardInterrupt:
        (folder / "stopped").touch()
    except BatchTooLargeError as error:
        (folder / f"{error.parts}.parts").touch()
    except (Yolov3Error, OSError) as error:
        note.with_suffix(".refusal").write_text(str(error), "utf-8", "replace")
    except Exception:
        note.with_suffix(".crash").write_text(traceback.format_exc(), "utf-8", "replace")
    else:
        return 0
    return 1


if __name__ == "__main__":
    if status := _work(Path(sys.argv[1]), int(sys.argv[2])):
        os._exit(status)  # an orderly exit could wait for the others, which wait for this one
