"""Time fine-tuning and scoring against transformers' Trainer, on the same PaySim rows as text."""

import argparse
import tempfile
import time
from pathlib import Path

from sklearn.metrics import roc_auc_score
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

from benchmarks.cases import single_job
from benchmarks.measuring import print_header, print_row


def time_harness(arguments, layers, out):
    """Return the training seconds, scoring seconds and scores, then the job and its test labels.

    The times include rendering, tokenizing and caching the rows, but not loading the model.
    """
    options = {"data": arguments.samples / "paysim_all_frauds.csv", "split": "stratified"}
    options |= {"shots": arguments.train, "test_rows": arguments.test, "out": out}
    options |= {"template": arguments.template}
    options["set"] = {"encoder.epochs": 1, "encoder.tuned_layers": layers}
    dataset, job = single_job("paysim", method="encoder", **options)
    clock = job.context.cache.cost.seconds
    started = clock()
    pipeline = job.fit()
    trained = clock()
    scores = pipeline.score(job.test)
    result = trained - started, clock() - trained, scores
    return result, job, dataset.table.labels[job.test.index]


def time_trainer(job, out, *, paper):
    """Return Trainer's training seconds, scoring seconds and scores, on a fitted job's texts."""
    encoder = job.pipeline.model.learner
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(encoder.settings.model)
    padding = {"padding": "max_length", "max_length": 128} if paper else {}

    def tokenize(rows):
        texts = encoder.texts(job.pipeline.mask.apply(rows))
        return [dict(tokenizer(text, **padding)) for text in texts]

    rows, labels = job.data.train
    train = [row | {"label": int(label)} for row, label in zip(tokenize(rows), labels, strict=True)]
    test = tokenize(job.test)
    settings = TrainingArguments(
        out,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=32,
        num_train_epochs=1,
        learning_rate=5e-5,
        bf16=not paper,
        use_cpu=encoder.engine.where == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = AutoModelForSequenceClassification.from_pretrained(encoder.settings.model)
    trainer = Trainer(model, settings, DataCollatorWithPadding(tokenizer), train)
    trainer.remove_callback(PrinterCallback)
    started = time.perf_counter()
    trainer.train()
    trained = time.perf_counter()
    logits = trainer.predict(test).predictions
    return trained - started, time.perf_counter() - trained, logits[:, 1] - logits[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of paysim_all_frauds.csv")
    parser.add_argument("--template", default="narrative")
    parser.add_argument("--train", type=int, default=512)
    parser.add_argument("--test", type=int, default=512)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        results = {}
        results["ours"], job, labels = time_harness(arguments, 3, out)
        results["ours, every weight tuned"], _, _ = time_harness(arguments, "all", out)
        results["Trainer, bfloat16, padded by batch"] = time_trainer(job, out, paper=False)
        results["Trainer, float32, padded to 128"] = time_trainer(job, out, paper=True)
    print_header(arguments.template, "training rows/s", "scoring rows/s", "ROC-AUC")
    for name, (training_seconds, scoring_seconds, scores) in results.items():
        print_row(
            name,
            f"{arguments.train / training_seconds:.1f}",
            f"{arguments.test / scoring_seconds:.1f}",
            f"{roc_auc_score(labels, scores):.4f}",
        )


if __name__ == "__main__":
    main()
