"""python -m tests.core.decisions SEEDS: a digest of what the policy decides for each seed.

Compare the output from before and after a change that should decide nothing differently.
"""

import hashlib
import sys

from .test_policy_properties import decisions

for seed in range(int(sys.argv[1])):
    print(seed, hashlib.sha256(repr(decisions(seed)).encode()).hexdigest()[:16])
