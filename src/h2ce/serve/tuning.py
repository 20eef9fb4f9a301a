"""What a user has tuned in a repository's stored configs, carried over to the derived ones."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from h2ce.api.contract import FRONT, INFO_MODEL, LINEUP_PARAMETER
from h2ce.api.errors import ModelError
from h2ce.repository import MANIFEST_FILE, REPOSITORY_VERSION, Repository
from h2ce.serve.configs import (
    Configs,
    add_native_defaults,
    derived_configs,
    triton_files,
    write_files,
)
from h2ce.serve.lineup import Served
from h2ce.storage.publishing import published
from h2ce.storage.versioned import write_versioned
from h2ce.terminal.progress import console

_WIRING = {"name", "platform", "input", "output", "max_batch_size", "ensemble_scheduling"}
_WHOLE_STAGES_IN_VERSION_1 = 1024, 1560
_CORES_FOR_AN_INSTANCE, _MOST_INSTANCES = 4, 4
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def lay_out(models: Sequence[Served], folder: Path) -> None:
    """Write Triton's files for this machine into a new folder, with links to all the others."""
    for _, prefix, repository, _ in models:
        configs = _tuned_configs(repository)
        for config in configs.values():
            for group in config.instance_group if not config.max_batch_size else ():
                group.count = group.count or (1 if config.name == FRONT else step_instances())
        if not prefix:
            infos = msgspec.json.encode(
                {each.name: each.repository.manifest.info for each in models}
            )
            configs[f"{INFO_MODEL}/config.pbtxt"].parameters[LINEUP_PARAMETER].string_value = infos
        write_files(folder, files := triton_files(configs, prefix))
        for parent, _, names in os.walk(stored := repository.folder.resolve(), followlinks=True):
            for path in (Path(parent, name).relative_to(stored) for name in names):
                if f"{prefix}{path}" not in files and not (prefix and path.parts[0] == FRONT):
                    (link := folder / f"{prefix}{path}").parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(stored / path)


def rewrite(repository: Repository) -> None:
    """Bring the stored files up to date, for a stock Triton."""
    write_files(repository.folder, files := triton_files(_tuned_configs(repository)))
    listed = dict.fromkeys(files) | repository.manifest.files
    manifest = msgspec.structs.replace(
        repository.manifest, version=REPOSITORY_VERSION, files=listed
    )
    with published(repository.folder / MANIFEST_FILE) as draft:
        write_versioned(draft, manifest)


def step_instances() -> int:
    """Of each step that is not an engine. Every `tokenize` holds a tokenizer of its own."""
    cores = len(os.sched_getaffinity(0))
    if _CPU_LIMIT.exists() and (quota := _CPU_LIMIT.read_text().split())[0] != "max":
        cores = min(cores, int(quota[0]) // int(quota[1]))
    return min(-(-cores // _CORES_FOR_AN_INSTANCE), _MOST_INSTANCES) or 1


def _tuned_configs(repository: Repository) -> Configs:
    """An edit that cannot be carried over is named."""
    folder, defaults = repository.folder, derived_configs(repository.manifest)
    configs = derived_configs(repository.manifest)
    for name in {config.name for config in defaults.values()}:
        for path in (folder / name).rglob("*.pbtxt"):
            key = str(path.relative_to(folder))
            config = configs.setdefault(key, copy.deepcopy(defaults[f"{name}/config.pbtxt"]))
            stored = _read(path, config, repository.manifest.version)
            if dropped := _carry_over(stored, config):
                console.print(f"{path}: h2ce sets {', '.join(dropped)} itself, and drops the edit")
        source = folder / name / "1/model.py"
        if source.exists() and not source.read_bytes().rstrip().endswith(b"):\n    pass"):
            console.print(f"{source}: h2ce writes this file itself, and drops the edit")
    return configs


def _read(path: Path, derived: Any, version: int) -> Any:
    try:
        stored = text_format.Parse(path.read_text(encoding="utf-8-sig"), ModelConfig())
    except (text_format.ParseError, UnicodeError) as error:
        raise ModelError(f"{path}: {error}; mend it, or delete it to get the default") from None
    if version < 3:  # The steps were wired otherwise.
        _copy_fields(_WIRING - {"max_batch_size"}, derived, stored)
    if version == 1 and not derived.max_batch_size:  # These were batched, and had a count.
        _copy_fields({"max_batch_size", "backend"}, derived, stored)
        if [group.count for group in stored.instance_group] in ([], [1]):
            _copy_fields({"instance_group"}, derived, stored)
    elif version == 1:  # An engine took a whole request, and TensorRT had CUDA graphs.
        if stored.max_batch_size in _WHOLE_STAGES_IN_VERSION_1:
            stored.max_batch_size = derived.max_batch_size
        if stored.optimization.HasField("cuda"):
            _copy_fields(
                {"graphs", "graph_spec"}, derived.optimization.cuda, stored.optimization.cuda
            )
    add_native_defaults(stored)
    return stored


def _carry_over(stored: Any, config: Any) -> list[str]:
    """Return the edited fields that stay as they are derived."""
    for key, parameter in config.parameters.items():
        stored.parameters[key].CopyFrom(parameter)
    theirs, ours = ({f.name: value for f, value in each.ListFields()} for each in (stored, config))
    edited = {name for name in theirs | ours if theirs.get(name) != ours.get(name)}
    # The front is one process, since it is the one owner of the queue.
    tunable = {"parameters"} | (set() if config.name == FRONT else {"instance_group"})
    carried = edited - _WIRING if config.max_batch_size else edited & tunable
    _copy_fields(carried, stored, config)
    preferred = config.dynamic_batching.preferred_batch_size
    if max(preferred, default=0) > config.max_batch_size:  # Triton would refuse to load it.
        del preferred[:]
        edited.add("preferred_batch_size")
    return sorted(edited - carried)


def _copy_fields(names: set[str], source: Any, destination: Any) -> None:
    for name in names:
        destination.ClearField(name)
    given = {field.name: value for field, value in source.ListFields() if field.name in names}
    destination.MergeFrom(type(destination)(**given))
