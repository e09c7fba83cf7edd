"""vLLM's CPU worker, with a fix for EVS."""

from __future__ import annotations

from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker


class PruningCpuWorker(CPUWorker):
    """Only vLLM's GPU runner sets this flag. Without it, a pruned video crashes the engine."""

    def load_model(self, *arguments: Any, **options: Any) -> None:
        super().load_model(*arguments, **options)
        self.model_runner.is_multimodal_pruning_enabled = True
