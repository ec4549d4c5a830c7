"""The runtime's side of a GPU, with no card. The driver is replaced for good, so this takes a process of its own."""

import pytest

from samples import run_python

TESTS = [
    "tests/nn/test_generation.py::test_a_batch_with_more_steps_than_the_ring_of_tokens_holds[cuda]",
    "tests/nn/test_hopper.py::test_a_replay_moves_the_addresses_in_the_tensor_maps",
    "tests/nn/test_repeated_calls.py::test_the_same_with_no_library_installed",
    "tests/nn/test_transformer_ops.py::test_views_and_other_dtypes[cuda]",
    "tests/nonlinear/test_cells.py::test_at_rest_the_cells_are_the_linear_ones[cuda-hex8-material0-full-True]",
    "tests/runtime/test_devices.py::test_more_shared_memory_than_the_card_has_is_refused",
    "tests/runtime/test_foreign_arrays.py::test_an_export_is_taken_in_order_and_held_until_the_work_ends[residual]",
    "tests/runtime/test_foreign_arrays.py::test_an_export_that_takes_no_stream",
    "tests/runtime/test_foreign_arrays.py::test_views_and_read_only_arrays_through_dlpack",
    "tests/runtime/test_pipeline.py::test_large_copies_arrive_whole",
    "tests/runtime/test_pipeline.py::test_doubling_in_pieces[plain]",
    "tests/runtime/test_pipeline.py::test_doubling_in_pieces[strided]",
    "tests/runtime/test_pipeline.py::test_registered_arrays_are_not_staged",
    "tests/runtime/test_pipeline.py::test_an_error_in_one_piece_reaches_the_caller",
    "tests/runtime/test_pipeline.py::test_an_mlp_takes_a_large_batch_in_pieces[float32-__call__]",
    "tests/runtime/test_host_buffer.py::test_a_mapped_file_that_the_driver_refuses_is_named",
    "tests/runtime/test_users_code.py::test_the_next_bind_sees_a_changed_value[cuda-a module's function]",
    "tests/runtime/test_hostcheck.py::test_a_mismatch_names_its_index_and_iteration[cuda-2]",
    "tests/runtime/test_replay.py::test_one_upload_for_each_file_and_signed_deltas",
    "tests/runtime/test_replay.py::test_results_are_compared_and_repeats_start_from_the_inputs",
    "tests/runtime/test_replay.py::test_a_capture_of_format_1",
    "tests/runtime/test_capture.py::test_a_launch_inside_a_graph",
    "tests/runtime/test_capture.py::test_arrays_that_overlap_share_a_file_and_keep_their_alignment",
    "tests/runtime/test_capture.py::test_no_such_launch",
    "tests/test_docs.py::test_examples_run_and_print_what_their_comments_say[replay.md]",
]


@pytest.mark.slow
def test_launches_graphs_events_and_copies():
    done = run_python("-m", "pytest", "-p", "no:benchmark", "--emulate-gpu", "--require-gpu", *TESTS)
    assert f"{len(TESTS)} passed" in done.stdout, done.stdout[-3000:]
