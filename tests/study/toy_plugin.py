"""A task and a signal, each one class. A test's kernels run this file at startup."""

from hglib.features.base import Signal
from hglib.features.registry import SIGNALS
from hglib.tasks.base import Task
from hglib.tasks.registry import TASKS


class LastLetterTask(Task):
    name = "last_letter"

    def describe(self, arm):
        return "The last character is the answer."

    def parse(self, text, item, cut):
        return [(text[-1], (len(text) - 1, len(text)))]

    def is_error(self, answer, item):
        return answer != item["key"]


class VowelCount(Signal):
    name = "vowel_count"
    title = "number of vowels"

    def load_values(self, run):
        return run.records["question"].str.count("[aeiou]").to_frame()


if __name__ == "__main__":
    TASKS[LastLetterTask.name] = LastLetterTask()
    SIGNALS.append(VowelCount())
