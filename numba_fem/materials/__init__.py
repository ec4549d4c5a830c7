"""Materials as users give them, and their constitutive laws."""
