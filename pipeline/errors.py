"""The error of a run that had good settings and still could not finish."""


class RunFailed(RuntimeError):
    """Nothing that was acknowledged is lost, and running again resumes."""
