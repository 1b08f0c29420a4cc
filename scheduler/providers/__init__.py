"""The engines that give fairq its machines."""
