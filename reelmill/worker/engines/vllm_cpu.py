"""vLLM's CPU worker, mended for EVS."""

from __future__ import annotations

from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker


class PruningCpuWorker(CPUWorker):
    """Only the GPU's runner notes that the model prunes. Without that, a pruned video kills it."""

    def load_model(self, *arguments: Any, **options: Any) -> None:
        super().load_model(*arguments, **options)
        self.model_runner.is_multimodal_pruning_enabled = True
