"""The real core, driver and store against simulated workers, on a virtual clock, from a seed."""
