"""Fine-tuning and scoring beside the Trainer of transformers, on the same text of PaySim rows."""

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


def ours(arguments, layers, out):
    """Timed from table rows, so rendering, tokenizing and storing count. Loading does not."""
    options = {"data": arguments.samples / "paysim_all_frauds.csv", "split": "stratified"}
    options |= {"shots": arguments.train, "test_rows": arguments.test, "out": out}
    options |= {"template": arguments.template}
    options["set"] = {"encoder.epochs": 1, "encoder.tuned_layers": layers}
    dataset, job = single_job("paysim", method="encoder", **options)
    clock = job.context.cache.cost.seconds
    began = clock()
    pipeline = job.fit()
    tuned = clock()
    scores = pipeline.score(job.test)
    return (tuned - began, clock() - tuned, scores), job, dataset.table.labels[job.test.index]


def trainer(job, out, *, paper):
    name = job.pipeline.model.learner.settings.model
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(name)
    padding = {"padding": "max_length", "max_length": 128} if paper else {}
    train, test = (
        [dict(tokenizer(text, **padding)) for text in job.pipeline.model.learner.texts(rows)]
        for rows in (job.data.train.rows, job.test)
    )
    train = [row | {"label": int(y)} for row, y in zip(train, job.data.train.labels, strict=True)]
    settings = TrainingArguments(
        out,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=32,
        num_train_epochs=1,
        learning_rate=5e-5,
        bf16=not paper,
        use_cpu=job.pipeline.model.learner.engine.where == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = AutoModelForSequenceClassification.from_pretrained(name)
    stock = Trainer(model, settings, DataCollatorWithPadding(tokenizer), train)
    stock.remove_callback(PrinterCallback)
    began = time.perf_counter()
    stock.train()
    tuned = time.perf_counter()
    logits = stock.predict(test).predictions
    return tuned - began, time.perf_counter() - tuned, logits[:, 1] - logits[:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of paysim_all_frauds.csv")
    parser.add_argument("--template", default="narrative")
    parser.add_argument("--train", type=int, default=512)
    parser.add_argument("--test", type=int, default=512)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        found = {}
        found["ours"], job, labels = ours(arguments, 3, out)
        found["ours, every weight tuned"], *_ = ours(arguments, "all", out)
        found["Trainer, bfloat16, padded by batch"] = trainer(job, out, paper=False)
        found["Trainer, float32, padded to 128"] = trainer(job, out, paper=True)
    print_header(arguments.template, "training rows/s", "scoring rows/s", "ROC-AUC")
    for name, (tuning, scoring, scores) in found.items():
        speeds = f"{arguments.train / tuning:.1f}", f"{arguments.test / scoring:.1f}"
        print_row(name, *speeds, f"{roc_auc_score(labels, scores):.4f}")


if __name__ == "__main__":
    main()
