"""A compiled training step, with the weights and the optimizer's state on its ranks."""

import math
import threading
from typing import Any

import torch
from torch import Tensor, nn

from shardc._api.torch_program import TorchProgram
from shardc._api.trainer_files import TrainerFiles
from shardc._core.errors import Error, warn
from shardc._torch.autograd.optimizers import OptimizerReader
from shardc._torch.capture.export import TRACING_LOCK


class Trainer(TrainerFiles):
    """What `shardc.compile_training` returns. Steps from several threads take turns.

    Attributes:
        program: The step's `Program`, for `explain()`, `collectives`, `flops` and `peak_bytes`.
    """

    __module__ = "shardc"

    def __init__(
        self,
        program: TorchProgram,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        reader: OptimizerReader,
    ) -> None:
        self.program = program
        self._model, self._optimizer, self._reader = model, optimizer, reader
        self._step_lock = threading.Lock()
        self._skipped_steps = 0

    def step(self, /, *args: Any, **kwargs: Any) -> Any:
        """Trains on one batch, and returns the model's results from before the update.

        If the gradients' norm is not finite, the step changes nothing, and warns.
        """
        self.program._instance.check_process()
        with self._step_lock:
            # While a model is traced, its parameters may have another `requires_grad`.
            with self.program._instance.refusing_on_error(), TRACING_LOCK:
                self.program.set_optimizer_inputs(self._reader.read_numbers())
            results = self.program(*args, **kwargs)
            self._reader.note_step()
            if not math.isfinite(norm := float(self.grad_norm)):
                self._skipped_steps += 1
                # The count makes each text new, so that Python shows every one.
                warn(
                    f"the gradients' norm is {norm}, so this step has changed nothing "
                    f"({self._skipped_steps} skipped so far)",
                    RuntimeWarning,
                )
        return results

    @property
    def grad_norm(self) -> Tensor:
        """The global 2-norm of the last step's gradients before clipping, as a scalar."""
        if self.program.grad_norm is None:
            raise Error("there is no grad_norm before the first step")
        return self.program.grad_norm

    @property
    def skipped_steps(self) -> int:
        """How many of this trainer's steps have changed nothing, for a norm that was not finite."""
        return self._skipped_steps
