"""Ridge regression on random Fourier features, fitted to a noisy wave."""


def fit(features: int, penalty: float) -> float:
    """The error on points that it was not fitted to. Memory grows with `features`."""
    import numpy as np  # Only the workers need it.

    if penalty <= 0:
        raise ValueError("with no penalty the fit is not unique")
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, (40_000, 2))
    y = np.sin(x[:, 0]) * np.cos(x[:, 1]) + random.normal(0, 0.1, len(x))
    z = np.cos(x @ random.normal(size=(2, features)) + random.uniform(0, 2 * np.pi, features))
    train, test = slice(0, 2_000), slice(2_000, None)
    gram = z[train].T @ z[train] + penalty * np.eye(features)
    weights = np.linalg.solve(gram, z[train].T @ y[train])
    return float(np.sqrt(np.mean((z[test] @ weights - y[test]) ** 2)))
