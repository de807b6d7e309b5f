def fit_constant(x, y, noise_sd, seed):
    return lambda points: 0 * points + y.mean()
