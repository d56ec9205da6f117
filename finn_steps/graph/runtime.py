"""onnxruntime, set up for the many small models that stand for one node each."""

import onnxruntime

ONLY_FATAL_LOGS = 4


def small_session(model: bytes, *, optimize: bool = True) -> onnxruntime.InferenceSession:
    """Silent, and without the threads and the memory arena that each cached session would hold on to."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = ONLY_FATAL_LOGS
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
