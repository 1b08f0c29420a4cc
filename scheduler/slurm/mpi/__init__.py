"""Lets the tasks of a step find each other as the ranks of an MPI program.

Each supervisor answers both PMI, which MPICH and its kin speak, and PMIx, which Open MPI speaks.
So nobody need know which of them a program wants, and a wrapper script changes nothing.
"""
