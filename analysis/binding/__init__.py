"""The analyses of *Binding Visual Features Point by Point* (Sections 3.1, 3.2 and A.3)."""
