"""Operations of neural networks, one a file, with their CPU and GPU forms side by side."""
