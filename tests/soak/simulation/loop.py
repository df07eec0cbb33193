"""An event loop with no sockets and no threads, whose clock jumps to the next timer."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector = self
        self._clock_resolution = 1e-7
        self._now = 0.0

    def time(self):
        return self._now

    def select(self, timeout):
        if timeout is None:
            raise RuntimeError("nothing can ever happen again")
        self._now += timeout
        return []

    def run_in_executor(self, executor, function, *args):
        done = self.create_future()

        def run():
            if not done.cancelled():
                try:
                    done.set_result(function(*args))
                except Exception as error:
                    done.set_exception(error)

        self.call_soon(run)
        return done

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
