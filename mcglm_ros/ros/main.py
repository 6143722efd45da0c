"""Starting and stopping the node."""

import gc
import os
import signal
import sys

import rclpy
from rclpy.signals import SignalHandlerOptions

from mcglm_ros.allocator import keep_freed_memory
from mcglm_ros.errors import InputError, describe

STOP_WAIT_S = 0.5


def main() -> int:
    # Our own handlers keep the context valid until the worker has stopped publishing.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    keep_freed_memory()
    node, status = None, 0
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        from mcglm_ros.ros.node import DetectorNode

        node = DetectorNode()
        gc.freeze()  # or each full collection walks all of PyTorch, in the middle of some frame
        rclpy.spin(node)
    except KeyboardInterrupt:
        pass
    except (InputError, OSError, ModuleNotFoundError) as error:
        rclpy.logging.get_logger("mcglm_detector").fatal(describe(error))
        status = 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if node is not None and node.worker.stop(STOP_WAIT_S):
        node.destroy_node()
        rclpy.shutdown()
    sys.stdout.flush()
    os._exit(status)  # a pass that is under way cannot be interrupted, and would abort an ordinary exit


if __name__ == "__main__":
    main()
