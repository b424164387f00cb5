"""How a function's CPU time grows from a small input to a large one."""

import time


def growth(benchmark, function, small, large, rounds=5):
    """Gives what the function returned for `large`, and the ratio of the best times."""
    seconds = {"small": [], "large": []}

    def timed(size, argument):
        start = time.process_time()
        result = function(argument)
        seconds[size].append(time.process_time() - start)
        return result

    def setup():
        timed("small", small)  # The two sizes alternate, so that a change in the machine's load reaches both.
        return ("large", large), {}

    result = benchmark.pedantic(timed, setup=setup, rounds=rounds)
    best = {f"{size}_seconds": min(times) for size, times in seconds.items()}
    ratio = best["large_seconds"] / best["small_seconds"]
    benchmark.extra_info.update(best, ratio=ratio)
    print(benchmark.extra_info)
    return result, ratio
