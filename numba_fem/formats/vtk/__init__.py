"""VTK's legacy and XML formats."""
