import csv
import json
import random

import pytest

from reference import corpus

SUBJECTS = {"anatomy": 9, "high_school_physics": 4, "virology": 6}


class Questions:
    """Made-up questions in the shapes of Hugging Face's datasets, with real ones' oddities."""

    def __init__(self):
        self.random = random.Random(0)
        self.words = " ".join(corpus.texts(4)).split()

    def text(self, most=8, oddities=("",)):
        words = self.random.choices(self.words, k=self.random.randint(1, most))
        return " ".join(word + self.random.choice(oddities) for word in words)

    def choices(self, count):
        """Some start alike, and their characters and bytes differ in number."""
        start = self.text()
        texts = [self.text(4, ["", "é", "日本語", " "]) for _ in range(count)]
        return [self.random.choice(["", f"{start} "]) + text for text in texts]

    def mmlu(self, count, subject):
        return [
            {
                "question": " " + self.text(12, ["", "", ",", '"', "\n", "\r\n"]) + "\u00a0\n",
                "subject": subject,
                "choices": self.choices(4),
                "answer": self.random.randrange(4),
            }
            for _ in range(count)
        ]

    def hellaswag(self, count):
        tags = ["", "", " [title]", " [step]", " [a [b]", "  ", " ["]
        return [
            {
                "activity_label": self.text(2),
                "ctx_a": self.text(9, tags),
                "ctx_b": self.random.choice(["", "é", "the"]) + self.text(2).upper()[:i],
                "endings": [self.text(6, tags) for _ in range(4)],
                "label": str(self.random.randrange(4)),
            }
            for i in range(count)
        ]

    def arc(self, count):
        labels = [self.random.choice(["ABC", "ABCD", "ABCDE", "1234"]) for _ in range(count)]
        return [
            {
                "question": self.text(),
                "choices": {"text": self.choices(len(own)), "label": list(own)},
                "answerKey": self.random.choice(own),
            }
            for own in labels
        ]

    def piqa(self, count):
        pairs = [self.choices(2) for _ in range(count)]
        pairs[1][1] = pairs[1][0] + " and more"
        pairs[2][1] = ""
        return [
            {"goal": self.text(), "sol1": a, "sol2": b, "label": self.random.randrange(2)}
            for a, b in pairs
        ]

    def gsm8k(self, count):
        return [
            {"question": self.text(), "answer": f"{self.text()}\n#### {i}"} for i in range(count)
        ]

    def mmlu_splits(self):
        return {
            subject: {"test": self.mmlu(count, subject), "dev": self.mmlu(5, subject)}
            for subject, count in SUBJECTS.items()
        }

    @staticmethod
    def write(path, rows):
        """As JSONL or, MMLU's only, as CSV."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            if path.suffix == ".csv":
                table = [[r["question"], *r["choices"], "ABCD"[r["answer"]]] for r in rows]
                csv.writer(file).writerows(table)
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        return path

    def write_mmlu(self, folder, subjects):
        """As its makers lay it out."""
        for subject, splits in subjects.items():
            for split, rows in splits.items():
                self.write(folder / split / f"{subject}_{split}.csv", rows)
        return folder


@pytest.fixture
def questions():
    return Questions()


@pytest.fixture(scope="session")
def ask(pare):
    def run(model, task, data, command=pare, **options):
        defaults = {"task": task, "data": data, "precision": "fp32", "per_question": True}
        return command.json("eval", model, **defaults | options)

    return run
