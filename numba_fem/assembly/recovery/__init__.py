"""From a solution to the stress or heat flux that results show."""
