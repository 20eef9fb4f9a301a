"""Build a TensorRT plan from a graph over packed rows."""

import tempfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from h2ce.api.errors import ModelError
from h2ce.engines.tensorrt import tensorrt_log
from h2ce.export.graph_faults import check_graph
from h2ce.pipeline.arrays import as_tensors
from h2ce.pipeline.pack import MAX_ROWS, RowShape


class Phases(Protocol):
    def start(self, name: str, steps: int) -> None: ...
    def advance(self, name: str) -> None: ...
    def finish(self, name: str) -> None: ...


class PlanBuilder:
    """Takes the `tensorrt` module, or `tensorrt_rtx`, which builds without a GPU."""

    def __init__(self, trt: ModuleType, timing_cache: Path) -> None:
        self._trt, self._timing_cache = trt, timing_cache
        self.log = tensorrt_log(trt)

    def build(self, graph: Path, plan: Path, shape: RowShape, phases: Phases | None = None) -> None:
        check_graph(graph, shape)
        self.log.lines.clear()
        trt, builder = self._trt, self._trt.Builder(self.log)
        # The graph's own types decide the precision. TensorRT 11 has no flag for it.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.log)
        if not parser.parse_from_file(str(graph)):
            errors = (str(parser.get_error(number)) for number in range(parser.num_errors))
            raise ModelError(f"TensorRT cannot parse {graph}: {'; '.join(errors)}")

        config = self.new_config(builder)
        config.add_optimization_profile(_profile(builder, shape))
        timings = self._use_timings(config)
        if phases is not None:
            config.progress_monitor = monitor = _new_monitor(trt, phases)  # noqa: F841 (kept alive)

        built = builder.build_serialized_network(network, config)
        if built is None:
            raise ModelError(f"TensorRT cannot build {graph}: {self.log.take_errors()}")
        plan.write_bytes(built)
        self._save_timings(timings.serialize())

    def new_config(self, builder: Any) -> Any:
        config = builder.create_builder_config()
        config.clear_flag(self._trt.BuilderFlag.TF32)  # What the graph keeps in FP32 must stay so.
        return config

    @property
    def remarks(self) -> list[str]:
        """The last build's warnings, and the GPU memory that its plan will take."""
        warning = int(self._trt.ILogger.WARNING)
        memory = ("Total Activation Memory", "Total Weights Memory")
        lines = self.log.lines
        return [line for level, line in lines if level <= warning or line.startswith(memory)]

    def _use_timings(self, config: Any) -> Any:
        """A cache only saves time, so an unreadable one, or another GPU's, is started anew."""
        with suppress(OSError):
            timings = config.create_timing_cache(self._timing_cache.read_bytes())
            if timings is not None and config.set_timing_cache(timings, ignore_mismatch=False):
                return timings
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, ignore_mismatch=False)
        return timings

    def _save_timings(self, timings: bytes) -> None:
        """By a rename, since builds may share the file."""
        try:
            self._timing_cache.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._timing_cache.parent) as folder:
                (draft := Path(folder, "draft")).write_bytes(timings)
                draft.replace(self._timing_cache)
        except OSError as error:
            self.log.log(self._trt.ILogger.WARNING, f"The timing cache was not saved: {error}")


def _profile(builder: Any, shape: RowShape) -> Any:
    """One profile from a row to the largest batch: Triton gives each profile its own memory."""
    counts, made = (1, shape.usual_rows, MAX_ROWS), builder.create_optimization_profile()
    for name, array in as_tensors(shape.padding(0)).items():
        made.set_shape(name, *((rows, *array.shape[1:]) for rows in counts))
    return made


def _new_monitor(trt: Any, phases: Phases) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, _parent: str | None, steps: int) -> None:
            phases.start(name, steps)

        def step_complete(self, name: str, _step: int) -> bool:
            try:
                phases.advance(name)
            except KeyboardInterrupt:  # An exception cannot pass through TensorRT.
                return False
            return True

        def phase_finish(self, name: str) -> None:
            phases.finish(name)

    return Monitor()
