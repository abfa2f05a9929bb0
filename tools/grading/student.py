"""The program that runs in the sandbox: it runs a student's code, and hands back plain data.

The student can change anything here, so nothing here decides a mark. It may import only what the
sandbox holds, which leaves out the rest of `tools`.
"""

import json
import pickle
import resource
import sys
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import safetensors.numpy


def encode(value: Any) -> bytes:
    """Pack lists, dicts, numbers and arrays as safetensors. Anything else becomes a name."""
    arrays: dict[str, np.ndarray] = {}

    def pack(item: Any) -> Any:
        if item is None or type(item) in (bool, int, float, str):
            return item
        if isinstance(item, dict):
            return {"dict": [[pack(key), pack(part)] for key, part in item.items()]}
        if isinstance(item, list | tuple):
            return list(map(pack, item))
        is_torch = hasattr(item, "detach")
        array = np.array(item.detach().cpu().numpy() if is_torch else item, order="C")
        if array.dtype.kind not in "biuf":
            return str(item) if isinstance(item, str) else type(item).__name__
        arrays[name := str(len(arrays))] = array
        return {"torch" if is_torch else "numpy": name}

    tree = json.dumps(pack(value)).encode()
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree, np.uint8)})


def layers_of(model: Any) -> list[Any]:
    if not hasattr(model, "layers"):
        return [(type(model).__name__, model.get_config(), model.get_weights())]
    return [layer for part in model.layers for layer in layers_of(part)]


def look_up(namespace: dict[str, Any], name: str) -> tuple[str, Any]:
    value = eval(name, namespace)
    if "keras" in sys.modules and isinstance(value, sys.modules["keras"].Model):
        probe = np.random.default_rng(0).random((20, 28, 28), np.float32)
        return "keras", (layers_of(value), probe, value(probe, training=False))
    return ("function", None) if callable(value) else ("data", value)


def serve(connection: Connection) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.enable_gui = shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None
    actions: dict[str, Any] = {
        "run": lambda source: shell.run_cell(source, silent=True).raise_error(),
        "look up": lambda name: look_up(shell.user_ns, name),
        "call": lambda name, args, options: shell.user_ns[name](*args, **options),
        "try": lambda name, trial, args: trial(shell.user_ns[name], *args),
    }
    while request := connection.recv_bytes():
        try:
            action, *arguments = pickle.loads(request)
            reply = encode(["", actions[action](*arguments)])
        except BaseException as error:
            reply = encode([type(error).__name__, str(error)])
        connection.send_bytes(reply)


if __name__ == "__main__":
    socket, memory, disk = map(int, sys.argv[1:4])
    # Limits set before any student code cannot be raised again.
    for limit, size in {"DATA": memory, "FSIZE": disk, "CORE": 0}.items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (size, size))
    sys.path.append(sys.argv[4])
    serve(Connection(socket))
