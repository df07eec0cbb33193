"""Threads that end together, and hand their first failure to the one that waits for them."""

import threading


class Dismissed(Exception):
    """Ends a thread's work, wherever it is."""


class Crew:
    def __init__(self):
        self._threads = []
        self._failures = []
        self._dismissed = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self._dismissed.set()
        for thread in self._threads:
            thread.join()
        if kind is None:
            self.check()

    def start(self, work, *arguments):
        def guarded():
            try:
                work(*arguments)
            except Dismissed:
                pass
            except BaseException as error:
                self._failures.append(error)

        thread = threading.Thread(target=guarded, daemon=True)
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.start()
        return thread

    def rest(self, seconds):
        if self._dismissed.wait(seconds):
            raise Dismissed

    def check(self):
        if self._failures:
            raise self._failures[0]
