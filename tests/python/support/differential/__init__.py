"""A seeded differential tester: random modules, by every route, against stock PyTorch."""
