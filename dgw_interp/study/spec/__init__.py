"""What a study file asks for."""
