"""Shape functions, quadrature, faces and materials: pure maths."""
