"""How loads and Dirichlet values are carried from step to step, by CalculiX's rules and by Abaqus's."""
