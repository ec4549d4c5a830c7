"""The .inp format of CalculiX and Abaqus: its cards, and the mesh that they describe."""
