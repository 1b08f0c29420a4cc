"""A small process that runs one command at a time for its worker, and answers for all it starts.

It is a subreaper, so whatever a job starts stays its descendant, even after setsid or a double
fork, and a job has ended only when the runner has no child left. Its standard input is a socket
to the worker. If that closes, the job goes on for a while, for the next worker to take over.

Of the rest of fairq it imports only storage/states.py and three small files of `runtime`, and
little of the standard library: there is one for each job.
"""
