"""Runs ZigZag's two searches on the files that mappers.py has put in a folder.

It imports nothing of ours, so that it can run in an environment of its own.
"""

import json
import random
import sys
import time
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from zigzag.mapping.temporal_mapping import TemporalMappingType
from zigzag.opt.salsa import engine
from zigzag.stages.evaluation.cost_model_evaluation import CostModelStage
from zigzag.stages.main import MainStage
from zigzag.stages.mapping.spatial_mapping_generation import SpatialMappingGeneratorStage
from zigzag.stages.mapping.temporal_mapping_generator_stage import TemporalMappingGeneratorStage
from zigzag.stages.parser.accelerator_parser import AcceleratorParserStage
from zigzag.stages.parser.workload_parser import WorkloadParserStage
from zigzag.stages.results.reduce_stages import MinimalEnergyStage
from zigzag.stages.workload_iterator import WorkloadStage


def loma(folder: Path, factors: int) -> Any:
    """These are the stages of ZigZag's API, without those that draw and save, which take time."""
    stages = [
        WorkloadParserStage,
        AcceleratorParserStage,
        WorkloadStage,
        MinimalEnergyStage,
        SpatialMappingGeneratorStage,
        MinimalEnergyStage,
        TemporalMappingGeneratorStage,
        CostModelStage,
    ]
    files = {name: str(folder / f"{name}.yaml") for name in ("accelerator", "workload", "mapping")}
    ((best, _),) = MainStage(
        stages,
        **files,
        loma_lpf_limit=factors,
        access_same_data_considered_as_no_access=True,
        temporal_mapping_type=TemporalMappingType.UNEVEN,
    ).run()
    return best


def salsa(like: Any, steps: int, seed: int) -> Any:
    """ZigZag's stage would run this engine in another process, where we could not seed it."""
    # The engine never changes a state, yet spends most of its time in copying them.
    engine.deepcopy = lambda state: state
    random.seed(seed)
    np.random.seed(seed)
    found = SimpleQueue[Any]()
    engine.SalsaEngine(
        accelerator=like.accelerator,
        layer=like.layer,
        spatial_mapping=like.spatial_mapping,
        mapping_type=TemporalMappingType.UNEVEN,
        salsa_iteration_number=steps,
    ).run(found)
    return found.get()


def described(found: Any, start: float) -> dict[str, Any]:
    seconds, lines = time.process_time() - start, [f"array: {found.layer.spatial_mapping}"]
    for operand, levels in found.temporal_mapping.mapping_dic_stationary.items():
        link = found.memory_operand_links.layer_to_mem_op(operand)
        memories = found.accelerator.memory_hierarchy.get_memory_levels(link)
        lines.append(f"{operand}: {sum(found.mem_energy_breakdown[operand]):,.0f} bytes")
        for memory, loops in zip(memories, levels, strict=True):
            nest = ", ".join(f"{loop} {size}" for loop, size in loops)
            lines.append(f"  {memory.name}, innermost first: {nest}")
    return {"bytes": round(found.energy_total), "seconds": seconds, "loops": "\n".join(lines)}


def main(folder: Path) -> None:
    search, start = json.loads((folder / "search.json").read_text()), time.process_time()
    answer = {"loma": described(first := loma(folder, search["factors"]), start)}
    start = time.process_time()
    runs = [salsa(first, search["steps"], seed) for seed in range(search["starts"])]
    answer["salsa"] = described(min(runs, key=lambda each: each.energy_total), start)
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
