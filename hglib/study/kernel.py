"""Executing notebooks in this interpreter's environment, whatever kernels are installed."""

import logging
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from nbclient.exceptions import DeadKernelError

from hglib.errors import HglibError, NotEstimable
from hglib.study.plan import escape_papermill_path

logging.getLogger("papermill").addHandler(logging.NullHandler())  # it also raises what it logs

MAX_SOCKET_PATH_LENGTH = 100
STARTUP_TIMEOUT = 600  # seconds; imports from a network drive can take minutes
REPORT_MODULES = ("seaborn", "hglib.study.notebook")
ANALYSIS_MODULES = (*REPORT_MODULES, "hglib.fit.gain")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _KernelManager(KernelManager):
    """Keeps its last client, which papermill leaves open on a kernel that it does not own."""

    last_client: Any = None

    def client(self, **options: Any) -> Any:
        self.last_client = super().client(**options)
        return self.last_client


class Kernel(ExitStack):
    """One process for many notebooks, reset between them, since its imports take seconds."""

    def __init__(
        self, thread_count: int | None = None, modules: Sequence[str] = ANALYSIS_MODULES
    ) -> None:
        super().__init__()
        # gc.freeze() keeps the garbage collector from traversing the modules' objects repeatedly.
        self._startup_code = f"import gc, {', '.join(modules)}; gc.freeze()"
        self._manager: _KernelManager | None = None
        self._thread_limits = dict.fromkeys(
            THREAD_VARIABLES if thread_count else (), str(thread_count)
        )

    def __enter__(self) -> Self:
        self._socket_path = f"{self.enter_context(tempfile.TemporaryDirectory())}/kernel"
        # papermill runs on this thread, so that KeyboardInterrupt is not raised in its event loop.
        self._executor = self.enter_context(ThreadPoolExecutor(1))
        self.callback(self._kill)
        return self

    def execute(self, source: Path, output: Path, parameters: dict[str, Any]) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._executor.submit(self._run_papermill, source, output, parameters).result()
        except papermill.PapermillExecutionError as error:
            if error.ename == NotEstimable.__name__:
                raise NotEstimable(error.evalue) from None
            cause = f"{error.ename}: {error.evalue}"
            raise HglibError(
                f"the notebook {source.stem} failed with {cause}; see {output}"
            ) from None
        except DeadKernelError:
            raise HglibError(
                f"the kernel of {source.stem} was killed, or ran out of memory"
            ) from None
        except OSError as error:
            raise HglibError(f"cannot execute and save {output}: {error}") from None

    def shut_down(self) -> None:
        """End the process. The next notebook starts a new one."""
        self._executor.submit(self._shut_down_manager).result()

    def _kill(self) -> None:
        # The executor's thread may be blocked on a long cell, which only this ends.
        if self._manager and (process := getattr(self._manager.provisioner, "process", None)):
            process.kill()
        self.shut_down()

    def _shut_down_manager(self) -> None:
        if self._manager:
            self._manager.shutdown_kernel(now=True)
        self._manager = None

    def _start_manager(self) -> _KernelManager:
        # Unix sockets cannot collide as ports can.
        use_ipc = os.name == "posix" and len(self._socket_path) <= MAX_SOCKET_PATH_LENGTH
        manager = _KernelManager(
            kernel_name="python3",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
            **({"transport": "ipc", "ip": self._socket_path} if use_ipc else {}),
        )
        arguments = [
            "--log-level=CRITICAL",
            "--HistoryManager.hist_file=:memory:",
            f"--IPKernelApp.code_to_run={self._startup_code}",
        ]
        manager.start_kernel(extra_arguments=arguments, env=os.environ | self._thread_limits)
        return manager

    def _run_papermill(self, source: Path, output: Path, parameters: dict[str, Any]) -> None:
        is_new = self._manager is None
        manager = self._manager = self._manager or self._start_manager()
        client = manager.blocking_client()
        client.start_channels()
        try:
            if is_new:
                client.wait_for_ready(timeout=STARTUP_TIMEOUT)
            # JupyterLab also passes a kernel its notebook's name as `__session__`.
            code = f"get_ipython().reset(new_session=True); __session__ = {output.name!r}"
            client.execute(code, silent=True, reply=True, timeout=120)
        finally:
            client.stop_channels()
        try:
            papermill.execute_notebook(
                escape_papermill_path(source),
                escape_papermill_path(output),
                parameters=parameters,
                kernel_name="python3",
                km=manager,
                request_save_on_cell_execute=False,
                progress_bar=False,
            )
        finally:
            if manager.last_client:
                manager.last_client.stop_channels()
