"""Grades a response to a task that is given by its type and its verification_info."""

import tracemill
from tracemill.tasks.task import Task


def task_of(task_type, **info):
    return Task("t", task_type, "Do it.", info)


def grade(task_type, response, **info):
    return tracemill.verify(task_of(task_type, **info), response)
