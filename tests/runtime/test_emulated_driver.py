"""The runtime's side of a GPU, with no card. The driver is replaced for good, so this takes a process of its own."""

from samples import run_python

TESTS = [
    "tests/nn/test_generation.py::test_a_batch_with_more_steps_than_the_ring_of_tokens_holds[cuda]",
    "tests/nn/test_transformer_ops.py::test_views_and_other_dtypes[cuda]",
]


def test_launches_graphs_events_and_copies():
    done = run_python("-m", "pytest", "-p", "no:benchmark", "--emulate-gpu", "--require-gpu", *TESTS)
    assert f"{len(TESTS)} passed" in done.stdout, done.stdout[-3000:]
