"""Runs a job's batches on an existing Dask scheduler: `--cluster`.

`client` submits tasks. In a Dask worker, which may not fork, `relay` hands each to a `child` process that
lives for the whole job. `parcel` brings the user's files there, and `cases` is the job of `opcheck run`.
"""
