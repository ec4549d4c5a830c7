"""File formats, on plain arrays. A reader gives `Contents`, and a writer takes an `Export`."""
