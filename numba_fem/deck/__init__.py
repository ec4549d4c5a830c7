"""The materials, steps and loads of a CalculiX or Abaqus deck, as calls of the analyses."""
