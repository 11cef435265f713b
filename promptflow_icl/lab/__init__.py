"""Experiments on what demonstrations do. Each is also a command: `icl lab NAME`."""

from promptflow_icl.lab.ablate import ablate
from promptflow_icl.lab.frequency import frequency
from promptflow_icl.lab.ginc import ginc
from promptflow_icl.lab.result import Result
from promptflow_icl.lab.shots import shots
from promptflow_icl.lab.task_vectors import task_vectors

__all__ = ["Result", "ablate", "frequency", "ginc", "shots", "task_vectors"]
